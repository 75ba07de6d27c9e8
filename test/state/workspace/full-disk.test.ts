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

/** Kills a run with no inode free. Then it starts others, a few short of what that one took, so that a mount point fails. */
const NO_INODES = `mount -t tmpfs -o nr_inodes=1000 small "$COFFERDAM_HOME"
  used() { echo $(($(stat -f -c '%c - %d' "$COFFERDAM_HOME"))); }
  leave() { mount -o remount,nr_inodes=$(($(used) + $1)) "$COFFERDAM_HOME"; }
  "$@" run --profile trusted -- sh -c 'echo up; exec sleep 99' | {
    read up; live=$(used); leave 0; "$@" kill --all 2>&1 || true; cat; leave 500; "$@" ps >&2
    needed=$((live - $(used)))
    for short in 4 7 10 13 16 19; do
      printf '\\0'; leave $((needed - short)); "$@" run --profile trusted -- true 2>&1 || true; leave 500
    done
  }`;

test("a kill and a start that find no free inode say so", ({ skip }) => {
  skip(!IS_ROOT, "mounts a small disk");
  const command = ["--mount", "sh", "-ec", NO_INODES, "-", process.execPath, CLI];
  const env = { ...process.env, COFFERDAM_HOME: directory() };
  const { stdout, stderr } = spawnSync("unshare", command, { cwd: directory(), env, encoding: "utf8" });
  const outcomes = stdout.split("\0");
  expect(outcomes, stderr).toHaveLength(7);
  expect(outcomes[0]).toMatch(/Killed.*\n.*the order cannot be written.*no space left/i);
  for (const outcome of outcomes) expect(outcome).toMatch(/no space left|disk .*is full/i);
});
