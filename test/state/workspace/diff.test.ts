import { expect, test } from "vitest";
import { Project } from "./project.ts";

const NUMBERS = Array.from({ length: 40 }, (_, n) => `${n}\n`).join("");

test("a text change reads as git prints it", async () => {
  const project = Project.repository({ a: NUMBERS, "with space": "x\n", gone: "x", empty: "", tool: "x\n" });
  const workspace = await project.run(`
    sed -i '3d; 8s/.*/é/; 30a new' a; printf y >'with space'; rm gone empty; chmod +x tool; touch blank; ln -s a link
    git add -A; git diff --cached --no-renames`);
  expect(await workspace.diff()).toBe(project.output);
});

test("git apply of the patch gives what apply gives, and no byte of it acts on a terminal", async () => {
  const files = {
    bin: Buffer.of(0, 1, 2),
    crlf: "a\r\nb\r\n",
    latin: Buffer.from("\xe9\n1\n", "latin1"),
    f: "1\n",
    "d/x": "1\n",
  };
  const project = new Project(files, "ln -s f link; cp -a . ../copy");
  const workspace = await project.run(String.raw`
    head -c 70000 /dev/urandom >>bin; printf 'c\r\n' >>crlf; echo 2 >>latin; rm -r link f d; echo >link; echo >d
    mkdir f; echo >f/y; printf 'rm -rf x\e[2K\rharmless\n\u009b\u202e\n' >trick
    for name in $'e\e[31m' $'new\nline' $'bad\xff' 'q"\' ' pad ' -rf 日本 __proto__; do echo x >"./$name"; done`);
  const patch = await workspace.diff();
  expect(patch.replaceAll("\r\n", "\n")).not.toMatch(/(?![\t\n])\p{C}/u);
  expect(patch).toContain("# +rm -rf x\\x1b[2K\\x0dharmless");
  await workspace.apply();
  const applied = project.tree();
  project.path += "/../copy";
  project.host("git apply", patch);
  expect(project.tree()).toEqual(applied);
  expect(Object.keys(applied)).toEqual(expect.arrayContaining(["bad\xff", "new\nline", "f/y"]));
});

test("a large file whose lines were shuffled still gives a valid patch", async () => {
  const project = new Project({}, "seq 100000 >a");
  const workspace = await project.run("shuf --random-source=a -o b a; mv b a; cksum a");
  project.host("git apply", await workspace.diff());
  expect(project.host("cksum a")).toBe(project.output);
});
