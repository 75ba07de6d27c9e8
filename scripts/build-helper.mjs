// Compiles native/: the one static helper, and a small library for old gVisor releases.
import { execFileSync } from "node:child_process";
import { chmodSync, mkdirSync, readdirSync, renameSync } from "node:fs";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const sources = readdirSync(`${root}native`, { recursive: true }).filter((name) => name.endsWith(".c"));
const isPreload = (name) => name.startsWith("preload/");
// A newer compiler's new warning must not stop a user's install, so CI alone adds -Werror through CFLAGS.
const extra = process.env.CFLAGS?.split(/\s+/).filter(Boolean) ?? [];

function compile(name, files, flags) {
  const output = `${root}dist/${name}`;
  const shared = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-s", "-I."];
  const options = { cwd: `${root}native`, stdio: "inherit" };
  execFileSync("cc", [...shared, ...flags, ...extra, "-o", `${output}.${process.pid}`, ...files.sort()], options);
  // The workload runs it under another uid, whatever the builder's umask.
  chmodSync(`${output}.${process.pid}`, 0o755);
  // Renamed into place: running sandboxes still map the old file.
  renameSync(`${output}.${process.pid}`, output);
}

mkdirSync(`${root}dist`, { recursive: true });
// Static, because it runs inside root file systems that are not ours.
compile(
  "cofferdam-helper",
  sources.filter((name) => !isPreload(name)),
  ["-fstack-protector-strong", "-static-pie", "-fPIE", "-pthread"],
);
compile("gvisor-preload.so", sources.filter(isPreload), [
  "-shared",
  "-fPIC",
  "-nostdlib",
  "-fno-builtin",
  "-fno-stack-protector",
]);
