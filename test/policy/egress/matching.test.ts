import { posix } from "node:path";
import fc from "fast-check";
import picomatch from "picomatch";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { decideRequest } from "../../../src/policy/egress/decide.ts";
import { canonicalHost, hostMatches } from "../../../src/policy/egress/host.ts";
import { egressSchema } from "../../../src/policy/egress/index.ts";
import { canonicalPath, pathMayMatch, pathSurelyMatches } from "../../../src/policy/egress/path.ts";
import { suggestPolicy } from "../../../src/policy/egress/suggest.ts";

const holds = (...property) => fc.assert(fc.property(...property), { seed: 1, numRuns: 1500 });
const joined = (parts, separator, maxLength = 5) =>
  fc.array(fc.constantFrom(...parts), { minLength: 1, maxLength }).map((list) => list.join(separator));

const name = joined(["a", "b", "ab", "a-b"], ".", 4);
const AWKWARD = [
  "/",
  "/",
  "/",
  "a",
  "A",
  "b",
  ".",
  "..",
  "%2e",
  "%2F",
  "%5c",
  "\\",
  ";",
  "%25",
  "%61",
  "*",
  "\xe9",
  "{",
];
const rawPath = joined(AWKWARD, "", 10).map((text) => `/${text}`);
const pattern = joined(["a", "b", "*", "**", "a*", "*b"], "/", 3).map((text) => `/${text}`);

/** How servers of different habits read a path. */
const READINGS = [
  (path) => path,
  (path) => posix.normalize(unescape(path)),
  (path) => posix.normalize(unescape(path).replaceAll("\\", "/")),
  (path) => posix.normalize(unescape(unescape(path))),
  (path) => posix.normalize(path.replace(/;[^/]*/g, "")),
];

test("a wildcard matches whole labels below its name", () => {
  holds(name, name, (apex, host) => {
    const [wanted, labels] = [apex.split("."), host.split(".")];
    const below = labels.length > wanted.length && labels.slice(-wanted.length).join(".") === apex;
    expect([hostMatches(`*.${apex}`, host), hostMatches(apex, host)]).toEqual([below, apex === host]);
  });
});

test("a canonical host is one that a URL parser leaves as it is, and no address", () => {
  holds(joined(["a", "B", ".", "1", "0x", "-", "\u212a", "@", ":", "%", " "], "", 7), (text) => {
    const host = canonicalHost(text);
    if (host) expect([new URL(`http://${host}`).hostname, canonicalHost(host)]).toEqual([host, host]);
  });
});

test("a canonical path is one that neither we nor a URL parser would change", () => {
  holds(rawPath, (raw) => {
    const path = canonicalPath(raw);
    expect([canonicalPath(path), new URL(`http://a.test${path}`).pathname]).toEqual([path, path]);
  });
});

test("on plain paths, patterns agree with a glob library", () => {
  holds(pattern, joined(["a", "b", "ab", "ba"], "/"), (glob, rest) => {
    // The library wants a further segment for a final ** after a star, but not after a name.
    const expected = picomatch([`root${glob}`, `root${glob}`.replace(/(\/\*\*)+$/, "")])(`root/${rest}`);
    expect([pathSurelyMatches(glob, `/${rest}`), pathMayMatch(glob, `/${rest}`)]).toEqual([expected, expected]);
  });
});

test("what is allowed below a path stays below it for every server, and what any reads as denied is denied", () => {
  const isBelow = (path) => /^\/a(\/|$)/.test(path);
  holds(fc.constantFrom("", "/a"), rawPath, (start, raw) => {
    const path = canonicalPath(start + raw);
    const below = READINGS.map((read) => isBelow(read(path)));
    if (pathSurelyMatches("/a/**", path)) expect(below).not.toContain(false);
    if (below.includes(true)) expect(pathMayMatch("/a/**", path)).toBe(true);
  });
});

test("the suggestion for a refused request allows it, and no other path", () => {
  const rules = egressSchema.parse({ allow: ["HEAD a.test"] });
  const post = (raw) => ({
    host: "a.test",
    port: 443,
    method: "POST",
    path: canonicalPath(raw),
    search: "",
    headers: {},
  });
  holds(rawPath, (raw) => {
    const { rule } = decideRequest(rules, post(raw));
    if (!rule) return;
    const suggested = egressSchema.parse(parse(suggestPolicy([{ type: "egress", decision: "deny", rule }])).egress);
    expect([raw, `${raw}x`].map((it) => decideRequest(suggested, post(it)).effect)).toEqual(["allow", "deny"]);
  });
});

test("a long path against many stars is decided without backtracking", () => {
  const path = `${"/a".repeat(15_000)}/${"a".repeat(30_000)}`;
  expect(pathMayMatch("/**/a/**/a/**/a/**/*a*a*a*a*b", path)).toBe(false);
});
