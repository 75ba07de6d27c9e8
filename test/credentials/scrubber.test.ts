import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { createScrubber, Secrets } from "../../src/credentials/scrubber.ts";

function scrubberOf(...values) {
  const secrets = new Secrets();
  for (const value of values) secrets.add(value);
  return { secrets, ...createScrubber([secrets]) };
}

function scrub(scrubber, body, cuts = []) {
  const edges = [0, ...cuts.map((cut) => cut % (body.length + 1)).sort((a, b) => a - b), body.length];
  const chunks = edges.slice(1).map((end, index) => body.subarray(edges[index], end));
  return buffer(Readable.from(chunks).pipe(scrubber.stream()));
}

const ENCODINGS = [
  (text) => text,
  (text) => JSON.stringify(text).slice(1, -1),
  encodeURIComponent,
  (text) => new URLSearchParams({ a: text }).toString().slice(2),
  (text) => Buffer.from(text).toString("hex"),
];
const secret = fc.string({ unit: fc.constantFrom(..."abcXYZ019 \"\\/+=&<'%é€"), minLength: 8, maxLength: 24 });
const cuts = fc.array(fc.nat(), { maxLength: 12 });
const options = { seed: 7, numRuns: 400 };

test("an echo is blanked and nothing else changes, however the body is cut", () =>
  fc.assert(
    fc.asyncProperty(secret, fc.constantFrom(...ENCODINGS), cuts, async (value, encode, at) => {
      const echo = Buffer.from(encode(value));
      const output = await scrub(scrubberOf(value), Buffer.from(`{before}${echo}{after}`), at);
      expect(output.toString()).toMatch(new RegExp(`^\\{before\\}[*0]{${echo.length}}\\{after\\}$`));
    }),
    options,
  ));

test("a secret within base64 cannot be decoded, at any offset, and the base64 stays valid", () =>
  fc.assert(
    fc.asyncProperty(secret, fc.nat(5), cuts, async (value, offset, at) => {
      const plain = Buffer.from(`${"~".repeat(offset)}${value}~~`);
      const output = await scrub(scrubberOf(value), Buffer.from(plain.toString("base64")), at);
      const decoded = Buffer.from(atob(output.toString()), "latin1");
      expect(decoded.length).toBe(plain.length);
      expect(decoded.subarray(offset + 1, -3).every((byte) => byte === 0)).toBe(true);
    }),
    options,
  ));

test("overlapping and repeated secrets give the same output for every cutting", () => {
  const text = (minLength, maxLength) => fc.string({ unit: fc.constantFrom("a", "b", " "), minLength, maxLength });
  return fc.assert(
    fc.asyncProperty(
      fc.array(text(4, 6), { minLength: 1, maxLength: 3 }),
      text(40, 200),
      cuts,
      async (values, body, at) => {
        const covered = (index) =>
          values.some((value) =>
            body.slice(Math.max(0, index - value.length + 1), index + value.length).includes(value),
          );
        const expected = [...body].map((character, index) => (covered(index) ? "*" : character)).join("");
        expect(String(await scrub(scrubberOf(...values), Buffer.from(body), at))).toBe(expected);
        expect(scrubberOf(...values).text(body)).toBe(expected);
      },
    ),
    options,
  );
});

test("other bytes pass unchanged", () =>
  fc.assert(
    fc.asyncProperty(secret, fc.uint8Array({ maxLength: 500, size: "max" }), cuts, async (value, bytes, at) => {
      expect(await scrub(scrubberOf(value), Buffer.from(bytes), at)).toEqual(Buffer.from(bytes));
    }),
    options,
  ));

function releasedAtOnce(scrubber, text) {
  const stream = scrubber.stream();
  stream.write(text);
  return String(stream.read() ?? "");
}

test("a server-sent event is not held back, even one that ends like a secret's start", () => {
  expect(releasedAtOnce(scrubberOf("made-up-secret"), "data: made-up\n\n")).toBe("data: made-up\n\n");
});

test("what is held back tells nothing of a secret but its length", () => {
  const token = fc.stringMatching(/^[a-d]{12}$/);
  const guess = fc.stringMatching(/^[a-d6 \n]{0,11}$/);
  const property = fc.property(fc.constantFrom("", "sk-"), token, token, guess, (prefix, one, other, text) => {
    const [first, second] = [one, other].map((value) => releasedAtOnce(scrubberOf(prefix + value), prefix + text));
    expect(first).toBe(second);
  });
  fc.assert(property, options);
  expect(["} a", "} {"].map((text) => releasedAtOnce(scrubberOf("pass}word"), text))).toEqual(["", ""]);
});

function pausing(value) {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => vi.useRealTimers());
  const stream = scrubberOf(value).stream();
  return (text) => {
    stream.write(text);
    vi.advanceTimersByTime(1000);
    return String(stream.read() ?? "");
  };
}

test("a server that pauses after each byte gives away nothing of a secret but its public prefix", () => {
  expect([..."made-up-secret\n"].map(pausing("made-up-secret")).join("")).toBe("**************\n");
  expect([..."sk-made-up-secret\n"].map(pausing("sk-made-up-secret")).join("")).toBe("sk***************\n");
});

test("beside a key with a public prefix, a server that pauses gets its last bytes through", () => {
  const pieces = ["the task", " of commas", "? "];
  expect(pieces.map(pausing("sk-made-up-secret"))).toEqual(pieces);
});

test("a value that is added while a response streams is covered", async () => {
  const scrubber = scrubberOf("first-value");
  const stream = scrubber.stream();
  stream.write("first-value\n");
  scrubber.secrets.add("second-value");
  expect(String(await buffer(stream.end("second-value")))).toBe("***********\n************");
});
