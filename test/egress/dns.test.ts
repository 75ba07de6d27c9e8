import { once } from "node:events";
import dnsPacket from "dns-packet";
import fc from "fast-check";
import { expect, test } from "vitest";
import { NameTable } from "../../src/egress/names.ts";
import { query, received, startGateway } from "./gateway.ts";

const ask = (box, name, type) => dnsPacket.decode(box.gateway.resolve(query(name, type)));

test("each name keeps one made-up address, however it is spelt", async () => {
  const box = await startGateway({ allow: ["a.test"] });
  expect(["a.test", "b.test", "A.Test"].map(box.lookUp)).toEqual(["198.19.0.1", "198.19.0.2", "198.19.0.1"]);
  expect(ask(box, "A.Test", "A")).toMatchObject({ id: 7, questions: [{ name: "A.Test" }] });
  expect(ask(box, "a.test", "AAAA")).toMatchObject({ rcode: "NOERROR", answers: [] });
  expect(ask(box, "2.0.19.198.in-addr.arpa", "PTR").answers).toMatchObject([{ data: "b.test" }]);
  expect(box.lookUp("app.localhost")).toBe("127.0.0.1");
});

test("each look-up of a denied name is one event, and an allowed name has one in all", async () => {
  const box = await startGateway({ allow: ["a.test"] });
  for (const name of ["a.test", "data.denied.test", "a.test", "data.denied.test"]) {
    for (const type of ["A", "AAAA"]) ask(box, name, type);
  }
  ask(box, "data.denied.test", "TXT");
  const denied = { type: "dns", decision: "deny", target: "data.denied.test" };
  expect(box.events).toMatchObject([{ decision: "allow", target: "a.test" }, denied, denied, denied]);
});

test("what is no host name does not exist", async () => {
  const box = await startGateway({});
  for (const name of ["127.0.0.1", "a b.test", "bücher.test", "."]) expect(ask(box, name, "A").rcode).toBe("NXDOMAIN");
  expect(box.events).toHaveLength(4);
});

test("nothing is answered that cannot be logged", async () => {
  const record = () => {
    throw new Error("the disk is full");
  };
  expect(ask(await startGateway({}, { record }), "a.test", "A")).toMatchObject({ rcode: "SERVFAIL", answers: [] });
});

test("queries over TCP may be split and joined", async () => {
  const box = await startGateway({});
  const socket = await box.connect("http://198.18.0.1:53");
  const framed = ["a.test", "b.test"].map((name) => dnsPacket.streamEncode({ questions: [{ name, type: "A" }] }));
  const bytes = Buffer.concat(framed);
  const answer = received(socket);
  socket.write(bytes.subarray(0, 1));
  await once(socket.setTimeout(20), "timeout");
  socket.end(bytes.subarray(1));
  const replies = Buffer.from(await answer, "latin1");
  const addresses = [0, replies.length / 2].map((at) => dnsPacket.streamDecode(replies.subarray(at)).answers[0].data);
  expect(addresses).toEqual(["198.19.0.1", "198.19.0.2"]);
});

test("a damaged query gets a valid reply or none", async () => {
  const box = await startGateway({});
  const changes = fc.array(fc.tuple(fc.nat(40), fc.nat(255)), { maxLength: 6 });
  fc.assert(
    fc.property(changes, fc.nat(60), (edits, length) => {
      const bytes = query("data.denied.test");
      for (const [at, byte] of edits) bytes[at] = byte;
      const reply = box.gateway.resolve(bytes.subarray(0, length));
      if (reply) expect(dnsPacket.decode(reply).id).toBe(bytes.readUInt16BE(0));
    }),
    { seed: 1, numRuns: 5000 },
  );
});

test("the table is bounded, keeps names in use, and never gives two names one address", () => {
  const names = new NameTable(100);
  const kept = names.enter("kept.test");
  const dropped = names.enter("dropped.test");
  for (let count = 0; count < 70_000; count++) {
    if (names.enter(`${count}.test`).address === kept.address) throw new Error("an address in use was given out");
    if (count % 50 === 0) names.at(kept.address);
  }
  expect(names.at(kept.address)).toBe(kept);
  expect(names.at(dropped.address)).toBeUndefined();
});
