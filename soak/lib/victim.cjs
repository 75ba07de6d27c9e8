// Preloaded into a command that is to be killed. It counts the command's steps: each change to a file, each new process
// and each write to a socket. At the given one it dies, or says that the soak may now strike from outside.
const fs = require("node:fs");
const { existsSync, writeSync } = fs;
const { step, exact, armedBy } = JSON.parse(process.env.SOAK_VICTIM);
const CHANGES = [
  "rename",
  "link",
  "unlink",
  "symlink",
  "mkdir",
  "mkdtemp",
  "rmdir",
  "rm",
  "write",
  "writeFile",
  "fsync",
];

let steps = 0;

function watch(owner, name) {
  const original = owner[name];
  owner[name] = function (...args) {
    if (existsSync(armedBy) && ++steps === step) {
      writeSync(2, `<now: ${name} ${typeof args[0] === "string" ? args[0].slice(-60) : ""}>`);
      if (exact) process.kill(process.pid, "SIGKILL");
    }
    return original.apply(this, args);
  };
}

for (const name of CHANGES) watch(fs, `${name}Sync`);
watch(require("node:child_process"), "spawn");
watch(require("node:net").Socket.prototype, "_write");
process.on("exit", () => writeSync(2, `<steps: ${steps}>`));
