import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { CLI, directory, IS_ROOT } from "../../conformance/harness.ts";

/** Applies with one more free inode each time, and prints the workspace after each attempt. */
const SCRIPT = `mount -t tmpfs -o nr_inodes=1000 small "$PWD"; cd "$PWD"
  mkdir d; echo old | tee d/x f gone >/dev/null
  "$@" run --profile trusted -- sh -c 'rm -r d f gone; mkdir f; echo new | tee d f/1 f/2 added' >&2
  for free in $(seq 0 20); do
    mount -o remount,nr_inodes=$(($(stat -f -c '%c - %d' .) + free)) "$PWD"
    "$@" apply last >&2 && break
    find . -type f | sort | xargs
  done
  find . -type f | sort | xargs`;

test("G6: an apply that runs out of inodes undoes itself, with none to spare", ({ skip }) => {
  skip(!IS_ROOT, "mounts a small disk");
  const command = ["--mount", "sh", "-ec", SCRIPT, "-", process.execPath, CLI];
  const { stdout, stderr } = spawnSync("unshare", command, { cwd: directory(), encoding: "utf8" });
  expect([...new Set(stdout.trim().split("\n"))], stderr).toEqual(["./d/x ./f ./gone", "./added ./d ./f/1 ./f/2"]);
});
