// Preloaded into the command: just before its STEP-th change to the disk, runs the shell command INTERRUPT.
import { execSync } from "node:child_process";
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

let left = Number(process.env.STEP);
for (const name of ["renameSync", "linkSync", "unlinkSync", "mkdirSync", "rmdirSync", "symlinkSync"]) {
  const original = fs[name];
  fs[name] = (...args) => {
    if (--left === 0) execSync(process.env.INTERRUPT, { stdio: "inherit" });
    return original(...args);
  };
}
syncBuiltinESMExports();
