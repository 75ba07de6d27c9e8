/** OpenSSH's known_hosts format, as sshd(8) describes it. */
import { createHmac } from "node:crypto";
import type { Destination } from "../../policy/ports.ts";

export interface KnownHost {
  /** `@revoked` or `@cert-authority`. */
  marker?: string;
  names: string;
  type: string;
  key: Buffer;
}

/** Like OpenSSH, this passes over lines that it cannot read. Knowing fewer keys fails closed. */
export function parseKnownHosts(text: string): KnownHost[] {
  return text.split("\n").flatMap((line) => {
    const words = line.trim().split(/\s+/);
    const marker = words[0]?.startsWith("@") ? words.shift() : undefined;
    const [names, type, key] = words;
    return names && !names.startsWith("#") && type && key
      ? [{ marker, names, type, key: Buffer.from(key, "base64") }]
      : [];
  });
}

/** A destination as known_hosts spells it. */
export function knownName({ host, port }: Destination): string {
  return port === 22 ? host : `[${host}]:${port}`;
}

function globMatches(pattern: string, name: string): boolean {
  const source = pattern
    .replace(/[^\w*?-]/g, "\\$&")
    .replace(/\*+/g, ".*")
    .replaceAll("?", ".");
  return new RegExp(`^${source}$`, "i").test(name);
}

function covers(names: string, name: string): boolean {
  if (names.startsWith("|1|")) {
    const [, , salt = "", hash] = names.split("|");
    return createHmac("sha1", Buffer.from(salt, "base64")).update(name).digest("base64") === hash;
  }
  const matching = names.split(",").filter((pattern) => globMatches(pattern.replace(/^!/, ""), name));
  return matching.length > 0 && !matching.some((pattern) => pattern.startsWith("!"));
}

/** The keys that a destination may show. As in OpenSSH, a port with no entry of its own takes the host's. */
export function hostKeysFor(entries: readonly KnownHost[], destination: Destination): KnownHost[] {
  const listed = (name: string) => entries.filter(({ marker, names }) => !marker && covers(names, name));
  const own = listed(knownName(destination));
  const revoked = entries.filter(({ marker }) => marker === "@revoked");
  return (own.length > 0 ? own : listed(destination.host)).filter(
    ({ key }) => !revoked.some((bad) => bad.key.equals(key)),
  );
}
