import { text } from "node:stream/consumers";
import fc from "fast-check";
import { expect, test } from "vitest";
import { filterTerminal, TerminalFilter } from "../../src/sandbox/programs/terminal-filter.ts";

const E = "\x1b";
const filtered = (output) => new TerminalFilter().filter(output);

test.each([
  `plain é 🙂\r\n\t\b\x07`,
  `${E}[1;38:2::1:2:3mred${E}[0m${E}[?1049h${E}[2J${E}[6n${E}[>c${E}[2 q${E}7${E}(0${E}M${E}[22;0t`,
  `${E}]0;title\x07${E}]8;;https://example.test${E}\\link${E}]8;;${E}\\${E}]11;?\x07`,
])("what draws passes unchanged: %j", (output) => {
  expect(filtered(output)).toBe(output);
});

test.each([
  ["the clipboard", `${E}]52;c;eA==\x07`],
  ["reading the clipboard", `${E}]52;c;?${E}\\`],
  ["the clipboard, with a leading zero", `${E}]052;c;eA==\x07`],
  ["tmux's pass-through", `${E}Ptmux;${E}${E}]52;c;eA==\x07${E}\\`],
  ["a file transfer", `${E}]1337;File=:eA==\x07`],
  ["an application command", `${E}_Ga=T,t=f;eA==${E}\\`],
  ["a title report", `${E}[21t`],
  ["printing", `${E}[5i`],
  ["a change of encoding", `${E}%@`],
  ["a title that is too long", `${E}]0;${"x".repeat(10_000)}\x07`],
])("%s is dropped", (_name, sequence) => {
  expect(filtered(`a${sequence}b`)).toBe("ab");
});

const PIECES = [
  E,
  E,
  "]",
  "[",
  "P",
  "_",
  "52;",
  "0;",
  "8;;",
  "c;",
  "\x07",
  "\\",
  "\x18",
  "\x9d",
  "\x90",
  "\x9c",
  "\n",
  "m",
  "21",
  "t",
  "é",
];
const output = fc.array(fc.constantFrom(...PIECES), { maxLength: 14 }).map((pieces) => pieces.join(""));

test("the result does not depend on how the output is split", () => {
  fc.assert(
    fc.property(fc.array(output), (chunks) => {
      const filter = new TerminalFilter();
      return chunks.map((chunk) => filter.filter(chunk)).join("") === filtered(chunks.join(""));
    }),
    { seed: 1, numRuns: 2000 },
  );
});

test("two streams on one terminal cannot put a forbidden sequence together", () => {
  const forbidden = new RegExp(`[\\x80-\\x9f]|${E}(?:[PX^_k]|\\](?![08];)|\\[21t|\\p{Cc}|$)`, "u");
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(1), output)), (writes) => {
      const filters = [new TerminalFilter(), new TerminalFilter()];
      return !forbidden.test(writes.map(([stream, chunk]) => filters[stream].filter(chunk)).join(""));
    }),
    { seed: 2, numRuns: 2000 },
  );
  expect(`${E}]52;`, "the control").toMatch(forbidden);
});

test("bytes that are not UTF-8 cannot become controls, and what was left set is undone at the end", async () => {
  const stream = filterTerminal();
  stream.write(Buffer.from([0xc2]));
  stream.end(
    Buffer.concat([
      Buffer.from(`${E}Px\x07`),
      Buffer.from([0x9d]),
      Buffer.from(`${E}[8m${E}[?25l${E}[?1000h${E}[?1000l`),
    ]),
  );
  expect(await text(stream)).toBe(`\ufffd\ufffd${E}[8m${E}[?25l${E}[?1000h${E}[?1000l${E}[?25h${E}[0m`);
});
