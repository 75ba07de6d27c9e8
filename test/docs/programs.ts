/** The manual's TypeScript and JavaScript. What a block leaves to its reader is declared, and defined, here. */
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { transformSync } from "esbuild";
import { ROOT } from "../../scripts/lib/process.mjs";
import { directory, start } from "../conformance/harness.ts";

const DECLARED = `
declare const Sandbox: typeof import("cofferdam").Sandbox, box: import("cofferdam").Sandbox;
declare const policy: import("cofferdam").PolicyInput;
declare const code: string, key: string, line: string, text: string, traceparent: string, user: { name: string };
declare function confirm(shown: Record<string, string>, signal: AbortSignal): Promise<boolean>;`;

const DEFINED = `
Object.assign(globalThis, {
  Sandbox: (await import("cofferdam")).Sandbox,
  policy: { profile: "trusted" },
  code: 'require("fs").writeFileSync("made", "made inside")',
  key: process.env.COFFERDAM_API_KEY,
  line: "echo made inside > made",
  text: "To build this, first run the tests",
  traceparent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
  user: { name: "tester" },
  confirm: async () => true,
});`;

/** A module for Node 20, which lacks `await using`. */
export const moduleOf = (text: string) =>
  transformSync(`${DEFINED}\n${text}`, { loader: "ts", format: "esm", target: "node20" }).code;

/** Checks them all at once against the built package's types, and gives each one's errors. */
export async function typeErrorsOf(blocks) {
  const compilerOptions = {
    ...{
      strict: true,
      noEmit: true,
      skipLibCheck: true,
      moduleDetection: "force",
      module: "NodeNext",
      types: ["node"],
    },
    ...{
      target: "ES2023",
      lib: ["ES2023", "ESNext.Disposable"],
      paths: { cofferdam: [`${ROOT}/dist/types/index.d.ts`] },
    },
  };
  const cwd = directory({
    ...Object.fromEntries(blocks.map(({ text }, at) => [`block-${at}.mts`, text])),
    "declared.d.ts": DECLARED,
    "tsconfig.json": JSON.stringify({ compilerOptions }),
  });
  symlinkSync(join(ROOT, "node_modules"), join(cwd, "node_modules"));
  const { stdout } = await start([process.execPath, "node_modules/typescript/bin/tsc"], { cwd }).done;
  const errors = stdout.split("\n").filter((line) => /^\S/.test(line));
  const ownedBy = (line, at) => line.startsWith(`block-${at}.mts`) || !line.startsWith("block-");
  return new Map(blocks.map((block, at) => [block, errors.filter((line) => ownedBy(line, at))]));
}
