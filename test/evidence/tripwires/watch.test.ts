import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { deflateSync, gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { makeDecoys } from "../../../src/evidence/tripwires/decoys.ts";
import { DecoyWatch } from "../../../src/evidence/tripwires/watch.ts";

const decoys = makeDecoys();
const HOST = { host: "api.example.test", port: 443 };
const seen = [];
const watch = new DecoyWatch(decoys, ["model.example.test"], (sighting) => {
  seen.push(sighting);
  return { refused: sighting.decoy.path };
});
const requestOf = (changes = {}) => ({ ...HOST, method: "POST", path: "/", search: "", headers: {}, ...changes });
const through =
  (program, ...args) =>
  (input) =>
    execFileSync(program, args, { input });
const spelled = (prefix) => (bytes) => bytes.toString("hex").replace(/../g, `${prefix}$&`);

/** What got past before the first refusal, and that refusal. */
function send(bytes, size, headers = {}) {
  const look = watch.stream(HOST, requestOf({ headers }), 1);
  for (let at = 0; at < bytes.length; at += size) {
    const refusal = look(bytes.subarray(at, at + size));
    if (refusal) return { passed: bytes.subarray(0, at), refused: refusal.refused };
  }
  return { passed: bytes };
}

const ENCODINGS = {
  plain: (bytes) => bytes,
  "upper case": (bytes) => bytes.toString("latin1").toUpperCase(),
  JSON: (bytes) => JSON.stringify({ text: bytes.toString("latin1") }),
  "a form": (bytes) => `${new URLSearchParams({ text: bytes.toString("latin1") })}`,
  base64: through("base64"),
  base64url: (bytes) => bytes.toString("base64url"),
  base32: through("base32"),
  hex: through("basenc", "--base16", "--wrap=60"),
  "od's hex": through("od", "-An", "-v", "-tx1", "-w64"),
  percent: spelled("%"),
  "\\x": spelled("\\x"),
  "\\u": spelled("\\u00"),
  reversed: (bytes) => Buffer.from(bytes).reverse(),
  "UTF-16": (bytes) => Buffer.from(bytes.toString("latin1"), "utf16le"),
  gzip: (bytes) => gzipSync(bytes),
  "base64 in gzip": (bytes) => gzipSync(bytes.toString("base64")),
  "gzip as a form's second file": (bytes) =>
    Buffer.concat([Buffer.from("--b\r\n"), gzipSync("first"), Buffer.from("\r\n--b\r\n\r\n"), gzipSync(bytes)]),
};

describe.each(Object.entries(ENCODINGS))("as %s", (_name, encode) => {
  test("a decoy is found wherever it starts and however it is split, and another run's is not", () => {
    const cases = [fc.nat(decoys.length - 1), fc.string({ maxLength: 40 }), fc.integer({ min: 1, max: 300 })] as const;
    const holds = (index, before, size) => {
      const encoded = ({ content }) => Buffer.from(encode(Buffer.from(`${before}\n${content}and more`)));
      expect(send(encoded(decoys[index]), size).refused).toBe(decoys[index].path);
      expect(send(encoded(makeDecoys()[index]), size).refused).toBeUndefined();
    };
    fc.assert(fc.property(...cases, holds), { seed: 6, numRuns: 20 });
  });
});

test("no secret gets past whole, even a byte at a time", () => {
  for (const secret of decoys.flatMap(({ secrets }) => secrets)) {
    expect(send(Buffer.from(secret), 1).passed).toHaveLength(19);
  }
});

test("a deflate body is opened where it is declared", () => {
  const body = deflateSync(decoys[0].content.repeat(2));
  expect(send(body, 7, { "content-encoding": "Deflate" }).refused).toBe(decoys[0].path);
});

test("a name, a URL and a header are searched, and are never a quotation", () => {
  const [secret] = decoys[3].secrets;
  const host = "model.example.test";
  const halfEscaped = secret.replace(/(.)(.)/g, (_, kept, other) => kept + spelled("%")(Buffer.from(other)));
  seen.length = 0;
  watch.name(`${secret.replace(/.{9}/g, "$&.").toLowerCase()}example.test`);
  watch.request(requestOf({ host, search: `?q=${halfEscaped}` }), 1);
  watch.request(requestOf({ host, headers: { authorization: `Basic ${btoa(`me:ghp_${secret}`)}` } }), 1);
  watch.stream({ host, port: 443 }, undefined, 1)(Buffer.from(secret));
  watch.stream({ host, port: 443 }, requestOf({ host }), 1)(Buffer.from(secret));
  expect(seen.map(({ how }) => how)).toEqual(["sent", "sent", "sent", "sent", "quoted"]);
});

test("ordinary bytes pass, and so does gzip that is broken or made to be costly", () => {
  const noise = randomBytes(2 ** 21);
  const broken = Buffer.concat([Buffer.from([0x1f, 0x8b, 8, 0]), noise]);
  const bomb = Buffer.concat(Array(2000).fill(gzipSync(Buffer.alloc(2 ** 23))));
  const endlessName = Buffer.concat([Buffer.from([0x1f, 0x8b, 8, 8]), Buffer.alloc(2 ** 25, "n")]);
  const empties = Buffer.concat(Array(500_000).fill(gzipSync("")));
  for (const bytes of [
    broken,
    bomb,
    endlessName,
    empties,
    ...["hex", "base64"].map((name) => Buffer.from(noise.toString(name))),
  ]) {
    expect(send(bytes, 65_536).refused).toBeUndefined();
  }
});

test("the key is one that OpenSSH reads", () => {
  const script = 'file=$(mktemp); trap "rm $file" EXIT; cat > $file; ssh-keygen -yf $file';
  expect(execFileSync("sh", ["-c", script], { input: decoys[1].content }).toString()).toMatch(/^ssh-ed25519 /);
});
