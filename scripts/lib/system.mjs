// Finds what the machine lacks, says so, and installs it.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { userInfo } from "node:os";
import { createInterface } from "node:readline/promises";
import { IS_ROOT, onPath, run, SetupError, SYSTEM_PATH } from "./process.mjs";

const RANGE = 65_536;

const program = (name) => () => onPath(name);
/** A copy in someone's home does not do where a sandbox or another user has to run it. */
const systemProgram = (name) => () => onPath(name, SYSTEM_PATH);
const clangRuntime = (flag) => () =>
  existsSync(`${spawnSync("clang", [flag, "-print-libgcc-file-name"]).stdout}`.trim());

/** Debian packages, each with the test that shows it to be there already, however it was installed. */
export const TO_BUILD = {
  gcc: program("cc"),
  "libc6-dev": () => spawnSync("cc", ["-print-file-name=libc.a"], { encoding: "utf8" }).stdout?.startsWith("/"),
};
export const TO_RUN = {
  ...TO_BUILD,
  runsc: program("runsc"),
  uidmap: () => IS_ROOT || onPath("newuidmap"),
  "ca-certificates": () => existsSync("/etc/ssl/certs/ca-certificates.crt"),
  curl: systemProgram("curl"),
  git: systemProgram("git"),
  openssl: program("openssl"),
};
export const TO_TEST = {
  ...TO_RUN,
  uidmap: systemProgram("newuidmap"),
  clang: systemProgram("clang"),
  "libclang-rt-dev": clangRuntime("--rtlib=compiler-rt"),
  "libclang-rt-dev-wasm32": clangRuntime("--target=wasm32-wasi"),
  lld: systemProgram("wasm-ld"),
  "wasi-libc": () => existsSync("/usr/lib/wasm32-wasi/libc.a"),
  "default-jdk-headless": systemProgram("javac"),
  "busybox-static": () => spawnSync("dpkg-query", ["-L", "busybox-static"]).stdout?.includes("bin/busybox"),
  chromium: program("chromium"),
  "docker-registry": program("docker-registry"),
  mmdebstrap: program("mmdebstrap"),
  skopeo: program("skopeo"),
  "gnutls-bin": program("certtool"),
  "golang-go": systemProgram("go"),
  gpg: program("gpg"),
  "gpg-agent": program("gpg-agent"),
  maven: systemProgram("mvn"),
  mount: systemProgram("mount"),
  "openssh-client": systemProgram("ssh"),
  "openssh-server": systemProgram("sshd"),
  postgresql: systemProgram("pg_createcluster"),
  procps: systemProgram("ps"),
  python3: systemProgram("python3"),
  "python3-matplotlib": () => existsSync("/usr/lib/python3/dist-packages/matplotlib"),
  "python3-pandas": () => existsSync("/usr/lib/python3/dist-packages/pandas"),
  "python3-pip": () => spawnSync("/usr/bin/python3", ["-c", "import pip"]).status === 0,
  "qemu-system-x86": program("qemu-system-x86_64"),
  lz4: systemProgram("lz4"),
  tinyproxy: program("tinyproxy"),
  tmux: systemProgram("tmux"),
  "util-linux": systemProgram("setpriv"),
  vim: systemProgram("vim"),
};
export const TO_BENCHMARK = {
  ...TO_RUN,
  bubblewrap: program("bwrap"),
  "qemu-system-x86": program("qemu-system-x86_64"),
  postgresql: systemProgram("pg_createcluster"),
  ripgrep: program("rg"),
  socat: program("socat"),
};

export function missingPackages(needs) {
  return Object.keys(needs).filter((name) => !needs[name]());
}

/** The `usermod` options that give `user` a range clear of everyone else's, or none if `table` already has one. */
export function rangeOptions(option, table, user) {
  const ranges = table.split("\n").map((line) => line.split(":"));
  const own = ranges.filter(([owner]) => owner === user.username || owner === String(user.uid));
  if (own.some(([, , count]) => Number(count) >= RANGE)) return [];
  const start = Math.max(100_000, ...ranges.map(([, first, count]) => Number(first) + Number(count) || 0));
  return [option, `${start}-${start + RANGE - 1}`];
}

function plan(needs) {
  const steps = [];
  const packages = missingPackages(needs);
  if (packages.length > 0) {
    if (!onPath("apt-get")) {
      throw new SetupError(`this machine lacks what Debian calls ${packages.join(", ")}\n  Install them, then retry.`);
    }
    const install = ["apt-get", "install", "-y", "--no-install-recommends", ...packages];
    steps.push({
      purpose: `install these system packages: ${packages.join(" ")}`,
      // One broken third-party source fails the update, yet need not stop the installation.
      commands: [
        ["sh", "-c", "apt-get update || true"],
        ["env", "DEBIAN_FRONTEND=noninteractive", ...install],
      ],
      byHand: install,
    });
  }
  if (IS_ROOT) return steps;
  const user = userInfo();
  const options = ["subuid", "subgid"].flatMap((kind) =>
    rangeOptions(`--add-${kind}s`, existsSync(`/etc/${kind}`) ? readFileSync(`/etc/${kind}`, "utf8") : "", user),
  );
  if (options.length > 0) {
    const usermod = ["usermod", ...options, user.username];
    steps.push({
      purpose: `give ${user.username} a range of ids in /etc/subuid and /etc/subgid`,
      commands: [["touch", "/etc/subuid", "/etc/subgid"], usermod],
      byHand: usermod,
    });
  }
  return steps;
}

async function agrees() {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  // Ctrl-C and Ctrl-D are a no.
  const answer = await terminal.question("Go ahead? [y/N] ").catch(() => "");
  terminal.close();
  return /^y(es)?$/i.test(answer.trim());
}

/** Installs what is missing of `needs`. On a terminal, it asks first. */
export async function prepareSystem(needs) {
  const steps = plan(needs);
  if (steps.length === 0) return;
  console.error(`Set-up will, ${IS_ROOT ? "as root" : "with sudo"}:`);
  for (const { purpose } of steps) console.error(`  ${purpose}`);

  const byHand = `Run this as root, then retry:${steps.map((step) => `\n    ${step.byHand.join(" ")}`).join("")}`;
  if (!IS_ROOT && !onPath("sudo")) throw new SetupError(`there is no sudo here\n  ${byHand}`);
  if (process.stdin.isTTY && !(await agrees())) throw new SetupError(`nothing was changed\n  ${byHand}`);
  const sudo = IS_ROOT ? [] : ["sudo", ...(process.stdin.isTTY ? [] : ["--non-interactive"])];
  try {
    for (const command of steps.flatMap((step) => step.commands)) run([...sudo, ...command]);
  } catch (error) {
    throw new SetupError(`${error.message}\n  ${byHand}`);
  }
}
