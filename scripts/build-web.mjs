// Bundles the dashboard's page.
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

/** Hands each file of the page to `write`, by name. Gives the files that went into them. */
export async function buildWeb(root, write) {
  const { outputFiles, metafile } = await build({
    absWorkingDir: root,
    entryPoints: ["web/main.tsx", "web/styles/index.css"],
    entryNames: "app",
    outdir: "dist/web",
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2023",
    metafile: true,
    write: false,
  });
  for (const { path, contents } of outputFiles) write(basename(path), contents);
  for (const name of ["index.html", "icon.svg"]) write(name, readFileSync(join(root, "web", name)));
  return Object.keys(metafile.inputs);
}
