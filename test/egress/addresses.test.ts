import { BlockList } from "node:net";
import fc from "fast-check";
import { expect, test } from "vitest";
import { classifyAddress } from "../../src/egress/addresses.ts";

const CASES = {
  public: ["1.1.1.1", "172.32.0.1", "100.128.0.1", "2606:4700::1", "::ffff:1.1.1.1", "64:ff9b::101:101"],
  loopback: ["127.0.0.1", "127.255.0.9", "0.0.0.0", "::1", "::", "::ffff:7f00:1", "64:ff9b::7f00:1"],
  private: ["10.0.0.1", "172.31.255.255", "192.168.1.1", "100.64.0.1", "fd12::1", "::ffff:10.0.0.1"],
  "link-local": ["169.254.1.1", "fe80::1"],
  metadata: ["169.254.169.254", "fd00:ec2:0::254", "168.63.129.16", "64:ff9b::a9fe:a9fe"],
  reserved: [
    ...["198.18.0.1", "198.19.0.1", "224.0.0.1", "255.255.255.255", "240.0.0.1", "192.0.0.192", "192.0.2.1"],
    ...["ff02::1", "fec0::1", "2002:7f00:1::", "2001::1", "64:ff9b:1::1", "::1.1.1.1", "::101:101", "4000::1"],
    ...["", "example.test", "1.1", "0x1.1.1.1", "01.1.1.1", "16843009", "1.1.1.1 ", "2606:4700::1%eth0"],
  ],
};

test.each(Object.entries(CASES))("%s addresses", (expected, addresses) => {
  for (const address of addresses) expect(classifyAddress(address), address).toBe(expected);
});

test("the host's own public addresses are not public, in any spelling", () => {
  const own = ["1.1.1.1", "2606:4700::1"];
  for (const address of ["1.1.1.1", "::ffff:101:101", "2606:4700:0::0001"]) {
    expect(classifyAddress(address, own)).toBe("host");
  }
  expect(classifyAddress("1.1.1.2", own)).toBe("public");
});

test("no address of a special range is public, and wrapping one in IPv6 changes nothing", () => {
  const special = new BlockList();
  const ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16";
  for (const range of `${ranges} 198.18.0.0/15 224.0.0.0/3`.split(" ")) {
    special.addSubnet(range.split("/")[0], Number(range.split("/")[1]));
  }
  const first = fc.oneof(fc.nat(255), fc.constantFrom(100, 169, 172, 192, 198));
  fc.assert(
    fc.property(fc.tuple(first, fc.nat(255), fc.nat(255), fc.nat(255)), (bytes) => {
      const address = bytes.join(".");
      const found = classifyAddress(address);
      if (special.check(address)) expect(found).not.toBe("public");
      expect([classifyAddress(`::ffff:${address}`), classifyAddress(`64:ff9b::${address}`)]).toEqual([found, found]);
    }),
    { seed: 1, numRuns: 3000 },
  );
});
