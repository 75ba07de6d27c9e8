/** The package as others get it, and the example as `npm start` runs it. */
import { execFile } from "node:child_process";
import { chmodSync, cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/process.mjs";
import { UNLESS_LONG } from "../support/long.ts";

const scratch = mkdtempSync(join(tmpdir(), "cofferdam-install-"));
const source = join(scratch, "source");
const inherited = Object.entries(process.env).filter(
  ([name]) => !/^(npm_(?!config_)|npm_config_local_prefix|NODE_ENV)/.test(name),
);
const env = { ...Object.fromEntries(inherited), COFFERDAM_HOME: join(scratch, "state"), TMPDIR: scratch };
const run = (cwd, program, ...args) => promisify(execFile)(program, args, { cwd, env });

// Packing builds, so it works on a copy: other tests are running what is in dist/.
beforeAll(async () => {
  chmodSync(scratch, 0o755);
  const unbuilt = (path) => !["node_modules", "dist", ".git"].some((name) => path === join(ROOT, name));
  cpSync(ROOT, source, { recursive: true, filter: unbuilt });
  const git = "git init -q && git add -A && git -c user.name=Test -c user.email=test@example.test commit -qm All";
  await run(source, "sh", "-c", git);
  symlinkSync(join(ROOT, "node_modules"), join(source, "node_modules"));
});
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

async function packed() {
  const { stdout } = await run(source, "npm", "pack", "--json", "--pack-destination", scratch);
  return join(scratch, JSON.parse(stdout)[0].filename);
}

test.for([
  ["npm pack", packed],
  ["a git URL", async () => `git+file://${source}`],
])(
  "installed from %s, the command and the library run a sandbox",
  { timeout: 300_000 },
  async ([, specifier], { skip }) => {
    skip(specifier !== packed && UNLESS_LONG !== undefined, UNLESS_LONG);
    const project = mkdtempSync(join(scratch, "project-"));
    writeFileSync(join(project, "package.json"), "{}");
    await run(project, "npm", "install", "--no-audit", "--no-fund", "--prefer-offline", await specifier());
    expect(existsSync(join(project, "node_modules/cofferdam/policy.schema.json"))).toBe(true);

    mkdirSync(join(project, "work"));
    const command = ["run", "--workspace", "work", "--", "sh", "-c", "echo inside | tee made"];
    const { stdout, stderr } = await run(project, "node_modules/.bin/cofferdam", ...command);
    expect([stdout, existsSync(join(project, "work/made"))]).toEqual(["inside\n", false]);
    expect(stderr).toMatch(/gvisor/i);

    const script = `const { Sandbox } = await import("cofferdam");
    const box = await Sandbox.create({ profile: "trusted", workspace: { path: "work" } });
    console.log((await box.exec(["sh", "-c", "exit 7"])).exitCode);
    await box.close();`;
    expect((await run(project, process.execPath, "--input-type=module", "-e", script)).stdout).toBe("7\n");

    for (const words of [
      ["js", "-e", "console.log(42)"],
      ["python", "-c", "print(42)"],
    ]) {
      const wasm = ["run", "--workspace", "work", "--isolation", "wasm", "--", ...words];
      expect((await run(project, "node_modules/.bin/cofferdam", ...wasm)).stdout).toBe("42\n");
    }
  },
);

test("the example does a job with a key that it never sees, and is refused one host", {
  timeout: 180_000,
}, async () => {
  const { stdout, stderr } = await run(ROOT, process.execPath, "examples/fix-a-bug/run.mjs");
  const [real, inside] = [...stdout.matchAll(/API_KEY=(\S+)/g)].map(([, value]) => value);
  expect(inside).toMatch(/cofferdam[\da-f]{35}/);
  expect(stdout).toContain(`received Authorization: Bearer ${real}`);
  expect(stdout).toMatch(/added 1 package[\s\S]*\nfails[\s\S]*\npasses\n[\s\S]*\n\+ .*\+ ms\(duration\)/);
  expect(stderr).toMatch(/gvisor[\s\S]*--allow telemetry\.example\.test/i);
});
