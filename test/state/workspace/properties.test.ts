import { existsSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { decode, encode } from "../../../src/bytes.ts";
import { findEdits, merge } from "../../../src/state/workspace/review/lines.ts";
import { Project, treeOf } from "./project.ts";

const seed = 20261229;
const numRuns = Number(process.env.COFFERDAM_TEST_ROUNDS ?? 20);
const path = fc.array(fc.constantFrom("a", "b", "c"), { minLength: 1, maxLength: 3 }).map((parts) => parts.join("/"));

/** Shell commands that may fail, and never write through a symlink. Each line that they write names its `side`. */
const script = (side, maxLength) =>
  fc.array(fc.tuple(fc.nat(8), path, path), { minLength: 1, maxLength, size: "max" }).map((steps) => {
    const lines = steps.map(([kind, to, from], n) => {
      const room = `mkdir -p $(dirname ${to})`;
      const fresh = `rm -rf ${to}; ${room}; seq 3 >${to}; echo ${side}${n} >>${to}`;
      const others = [
        `echo ${side}${n} >>${to}`,
        `sed -i '1i ${side}${n}' ${to}`,
        `rm -r ${to}`,
        `${room}; mv -T ${from} ${to}`,
      ];
      return [fresh, fresh, `mkdir -p ${to}`, `chmod +x ${to}`, `${room}; ln -sT /nowhere/x ${to}`, ...others][kind];
    });
    return `{ set +e; ${lines.join("\n")}; true; } 2>/dev/null`;
  });

test("after apply, and after git apply, the host has what the sandbox had", async () => {
  const property = fc.asyncProperty(
    script("base", 12),
    script("one", 6),
    script("two", 6),
    fc.nat(2),
    async (base, one, two, between) => {
      const project = new Project({}, `${base}; cp -a . ../patched`);
      let workspace = await project.start();
      project.inside(one);
      if (between === 1) await workspace.apply();
      if (between === 2) {
        await workspace.finish();
        workspace = await project.start({ from: project.directory });
      }
      project.inside(`${two}; cp -a . ../seen`);
      await workspace.finish();
      const patch = await workspace.diff();
      await workspace.apply();
      expect(project.tree()).toEqual(treeOf(`${project.base}/seen`));
      expect(existsSync(project.directory)).toBe(false);
      if (between === 1) return;
      if (patch) project.host("cd ../patched; find . -mindepth 1 -type d -empty -delete; git apply", patch);
      expect(treeOf(`${project.base}/patched`, { directories: false })).toEqual(project.tree({ directories: false }));
    },
  );
  await fc.assert(property, { seed, numRuns, endOnFailure: true });
}, 600_000);

test("whatever both sides do, apply is whole or changes nothing, and no line that the host wrote is lost", async () => {
  const outcomes = new Set();
  const property = fc.asyncProperty(
    script("base", 12),
    script("inside", 5),
    script("host", 4),
    fc.boolean(),
    async (base, inside, host, early) => {
      const project = new Project({}, base);
      const workspace = await project.run(`${inside}; cp -a . ../seen`, { meanwhile: early && host });
      if (!early) project.host(host);
      const before = project.tree();
      const error = await workspace.apply().then(
        () => undefined,
        (thrown) => thrown,
      );
      outcomes.add(error?.code);
      if (error) return void expect([error.code, project.tree()]).toEqual(["conflict", before]);
      const after = project.tree();
      for (const [side, tree] of Object.entries({ host: before, inside: treeOf(`${project.base}/seen`) })) {
        for (const [name, content] of Object.entries(tree)) {
          for (const line of content.match(new RegExp(`${side}\\d+`, "g")) ?? []) expect(after[name]).toContain(line);
        }
      }
    },
  );
  await fc.assert(property, { seed, numRuns, endOnFailure: true });
  expect(outcomes).toEqual(new Set([undefined, "conflict"]));
}, 600_000);

test("edits turn one text into the other, and a merge with an unchanged side is the changed one", () => {
  const lines = fc.array(fc.constantFrom("a\n", "b\n", "c\r\n", "\n", "d\n"), { maxLength: 30 });
  const property = fc.property(lines, lines, (before, after) => {
    const edited = [...before];
    for (const edit of findEdits(before, after).reverse())
      edited.splice(edit.start, edit.end - edit.start, ...edit.lines);
    expect(edited).toEqual(after);
    const [base, next] = [before, after].map((text) => Buffer.from(text.join("")));
    expect([merge(base, base, next), merge(base, next, base), merge(base, next, next)]).toEqual([next, next, next]);
  });
  fc.assert(property, { seed, numRuns: 300 });
});

test("any bytes survive as a name, through JSON too", () => {
  const property = fc.property(fc.uint8Array(), fc.string({ unit: "grapheme" }), (bytes, text) => {
    const name = Buffer.concat([bytes, Buffer.from(`${text}\u{10080}`)]);
    expect(encode(JSON.parse(JSON.stringify(decode(name))))).toEqual(name);
  });
  fc.assert(property, { seed, numRuns: 300 });
});
