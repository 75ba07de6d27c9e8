import { isIP } from "node:net";
import ipaddr from "ipaddr.js";

/** Clouds serve credentials here. The last is Azure's, and lies in a public range. */
const METADATA = ["169.254.169.254", "169.254.170.2", "100.100.100.200", "fd00:ec2::254", "168.63.129.16"];
const GLOBAL_UNICAST = ipaddr.IPv6.parseCIDR("2000::/3");
const NAT64 = ipaddr.IPv6.parseCIDR("64:ff9b::/96");

const CLASSES: Record<string, AddressClass> = {
  unicast: "public",
  loopback: "loopback",
  unspecified: "loopback",
  private: "private",
  uniqueLocal: "private",
  carrierGradeNat: "private",
  linkLocal: "link-local",
};

export type AddressClass = "public" | "loopback" | "private" | "link-local" | "metadata" | "host" | "reserved";

/** The address that a packet ends up at: an IPv4 address may be wrapped in an IPv6 one. */
export function parseAddress(text: string): ipaddr.IPv4 | ipaddr.IPv6 | undefined {
  // The library would also read `0x7f.1`, and takes `::1.2.3.4` for a mapped address.
  if (isIP(text) === 0 || text.includes("%") || /^::\d+\./.test(text) || !ipaddr.isValid(text)) return undefined;
  const address = ipaddr.process(text);
  const translated = address instanceof ipaddr.IPv6 && address.match(NAT64);
  return translated ? ipaddr.fromByteArray(address.toByteArray().slice(12)) : address;
}

/** Only `public` may be dialled without the operator's word. What does not parse is `reserved`. */
export function classifyAddress(text: string, hostAddresses: readonly string[] = []): AddressClass {
  const address = parseAddress(text);
  if (!address) return "reserved";
  const isAmong = (list: readonly string[]) => list.some((it) => parseAddress(it)?.toString() === address.toString());
  if (isAmong(METADATA)) return "metadata";
  const found = CLASSES[address.range()] ?? "reserved";
  if (found !== "public") return found;
  if (address instanceof ipaddr.IPv6 && !address.match(GLOBAL_UNICAST)) return "reserved";
  return isAmong(hostAddresses) ? "host" : "public";
}
