import fc from "fast-check";
import { expect, it } from "vitest";
import { Capture } from "../../src/mcp/capture.ts";
import { PAGE, pageOfLines, replaceIn, textOf } from "../../src/mcp/contents.ts";

const SEEDED = { seed: 8, numRuns: 200 };
const textFrom = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 120, size: "max" });

it("pages through all that it has kept of an output, and never splits a character", () => {
  const property = fc.property(
    textFrom("a", "b", "\n", "é", "€", "😀"),
    fc.integer({ min: 1, max: 200 }),
    (text, step) => {
      const bytes = Buffer.from(text);
      const capture = new Capture(64);
      for (let at = 0; at < bytes.length; at += step) capture.add(bytes.subarray(at, at + step));
      let read = 0;
      for (let offset = 0; offset < bytes.length; ) {
        const page = capture.page(offset, 10);
        expect(page.end).toBeGreaterThan(offset);
        expect(page.text).toBe(bytes.toString("utf8", page.start, page.end));
        expect(page.text).not.toContain("\uFFFD");
        read += page.end - page.start;
        offset = page.end;
      }
      expect(read).toBeGreaterThanOrEqual(bytes.length <= 128 ? bytes.length : 121);
    },
  );
  fc.assert(property, SEEDED);
});

it("shows no terminal sequence and no binary output", () => {
  const shown = (bytes) => {
    const capture = new Capture();
    capture.add(Buffer.from(bytes));
    return capture.fresh(String);
  };
  expect(shown("\x1b[31mred\x1b[0m\r\n\x08")).toBe("red\n\\x08");
  expect(shown([0, 255, 1])).toContain("3 bytes of binary output");
});

it("gives every line of a file once", () => {
  const property = fc.property(textFrom("a", "\n", "\r\n"), fc.integer({ min: 1, max: 5 }), (text, limit) => {
    let joined = "";
    for (let offset = 1; offset; ) {
      const page = pageOfLines(text, offset, limit);
      joined += page.text.replace(/\[.*\]$/, "");
      offset = page.nextOffset;
    }
    expect(joined).toBe(text);
  });
  fc.assert(property, SEEDED);
  expect(pageOfLines(`${"x".repeat(PAGE * 2)}\nnext`, 1).text).toMatch(
    /x\n\[32001 more characters of line 1.*offset 2/s,
  );
  expect(() => pageOfLines("a\nb\n", 3)).toThrow("only 2 lines");
});

it("reads text as it was saved, and edits no byte but those named", () => {
  const utf16 = Buffer.from("\uFEFFé", "utf16le");
  for (const bytes of [Buffer.from("\uFEFFé"), utf16, Buffer.from(utf16).swap16()]) expect(textOf(bytes)).toBe("é");
  expect(replaceIn(Buffer.from("é a", "latin1"), "a", "b", false).bytes).toEqual(Buffer.from("é b", "latin1"));
  expect(() => replaceIn(Buffer.from("é a", "latin1"), "a", "ü", false)).toThrow("not UTF-8");
  expect(`${replaceIn(Buffer.from("é a"), "a", "ü", false).bytes}`).toBe("é ü");
  expect(() => replaceIn(Buffer.from("aaa"), "aa", "b", false)).toThrow("more than once");
  expect(replaceIn(Buffer.from("a a"), "a", "b", true).count).toBe(2);
});
