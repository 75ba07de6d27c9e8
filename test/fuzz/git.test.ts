/** The commands of a push, through the gate that SSH uses. */
import { spawnSync } from "node:child_process";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect } from "vitest";
import { gatePushStream } from "../../src/authorization/git/stream.ts";
import { chunking, damaged, fuzz, latin1, piecesOf, WHOLE } from "./support.ts";

const packet = (bytes) => Buffer.concat([latin1((bytes.length + 4).toString(16).padStart(4, "0")), bytes]);
const line = (text) => fc.oneof({ weight: 5, arbitrary: text.map(latin1) }, damaged(text.map(latin1))).map(packet);
const lines = (...texts) => fc.tuple(...texts.map((text) => line(typeof text === "string" ? fc.constant(text) : text)));

const id = fc.constantFrom("0", "a", "B").map((digit) => digit.repeat(40));
const part = fc.constantFrom("heads/", "heads/", "main", "main", "a", "\xc3\xa9", ".", "/", ".lock", "@", "{");
const ref = fc.array(part, { minLength: 1, maxLength: 3 }).map((parts) => `refs/${parts.join("")}`);
const command = (end) => fc.tuple(id, id, ref).map((words) => words.join(" ") + end);
const SIGNATURE = ["-----BEGIN PGP SIGNATURE-----\n", "-----END PGP SIGNATURE-----\n", "push-cert-end\n"];
const section = fc.oneof(
  lines(command("\n")),
  lines(command("\0 report-status push-options")),
  lines(`shallow ${"a".repeat(40)}\n`),
  lines("push-cert\0 report-status", "certificate version 0.1\n", "\n", command("\n"), ...SIGNATURE),
);
const push = fc
  .tuple(fc.array(section, { maxLength: 3 }), lines("ci.skip"))
  .map(([sections, options]) => Buffer.concat([...sections.flat(), latin1("0000"), ...options, latin1("0000PACK")]));

async function gated(bytes, sizes) {
  const [input, judged] = [Readable.from(piecesOf(bytes, sizes)), []];
  const authorize = async ({ actions }) => ({ allowed: judged.push(...actions.map((action) => action.ref)) > 0 });
  const start = await gatePushStream(input, { host: "git.test", port: 22, path: "a" }, { authorize, record: () => 1 });
  if (start.refused) return { judged, refused: start.refused };
  expect(Buffer.concat([start, await buffer(input)]).equals(bytes)).toBe(true);
  return { judged };
}

/** Every line before the first flush that a server might take for a command, in a certificate or out of one. */
function named(bytes) {
  const texts = [];
  const sizeAt = (at) => Number.parseInt(bytes.toString("latin1", at, at + 4), 16);
  for (let at = 0; sizeAt(at) > 0; at += sizeAt(at)) {
    texts.push(bytes.toString("utf8", at + 4, at + sizeAt(at)));
  }
  const isHeader = (at) =>
    texts
      .slice(0, at)
      .findLast((text) => /^push-cert|^\n|\n\n/.test(text))
      ?.startsWith("push-cert\0");
  return texts.flatMap(
    (text, at) => (!isHeader(at) && /^[\da-f]{40} [\da-f]{40} ([^\0\n]+)[\0\n]/i.exec(text)?.[1]) || [],
  );
}

fuzz(
  "git pushes: the same however they arrive, and no ref goes unjudged",
  { runs: 400, outcomes: ["judged", "refused"] },
  () => {
    const valid = new Set();
    return [
      damaged(push),
      chunking,
      async (bytes, sizes) => {
        const { judged, refused } = await gated(bytes, WHOLE);
        expect(await gated(bytes, sizes)).toEqual({ judged, refused });
        if (refused) return "refused";
        expect(judged).toEqual(expect.arrayContaining(named(bytes)));
        for (const name of judged.filter((it) => !valid.has(it))) {
          expect(spawnSync("git", ["check-ref-format", name]).status, name).toBe(0);
          valid.add(name);
        }
        return judged.length > 0 ? "judged" : "empty";
      },
    ];
  },
);
