import { buildSync } from "esbuild";

/** A script with all that it imports, as one file that runs in a sandbox. */
export function bundle(contents: string) {
  const stdin = { contents, resolveDir: import.meta.dirname };
  return buildSync({ stdin, bundle: true, platform: "node", format: "cjs", minify: true, write: false }).outputFiles[0]
    .text;
}
