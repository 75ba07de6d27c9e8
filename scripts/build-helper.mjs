// Compiles native/ into the one static helper. Static, because it runs inside root filesystems that are not ours.
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, renameSync } from "node:fs";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const sources = readdirSync(`${root}native`, { recursive: true }).filter((name) => name.endsWith(".c"));
const output = `${root}dist/cofferdam-helper`;
const flags = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-fstack-protector-strong", "-static-pie"];
// A newer compiler's new warning must not stop a user's install, so CI alone adds -Werror through CFLAGS.
const extra = process.env.CFLAGS?.split(/\s+/).filter(Boolean) ?? [];

mkdirSync(`${root}dist`, { recursive: true });
execFileSync("cc", [...flags, "-fPIE", "-s", ...extra, "-I.", "-o", `${output}.${process.pid}`, ...sources.sort()], {
  cwd: `${root}native`,
  stdio: "inherit",
});
// Renamed into place: running sandboxes still map the old file.
renameSync(`${output}.${process.pid}`, output);
