// `node scripts/unprivileged.mjs COMMAND...`, as root: runs the command in the checkout as an ordinary user with a
// range of subordinate ids. The user exists only in a private mount namespace, so the machine's accounts do not change.
import { spawnSync } from "node:child_process";
import {
  chmodSync,
  chownSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { attempt, IS_ROOT, ROOT, run, SetupError, SYSTEM_PATH } from "./lib/process.mjs";

const NAME = "cofferdam-test";
const ID = 59_876;
const RANGE = "900000000:65536";
const INSIDE = "--inside";

const othersMayEnter = (path) => existsSync(path) && (statSync(path).mode & 0o005) === 0o005;
const isReachable = (path) => othersMayEnter(path) && (path === "/" || isReachable(dirname(path)));

function addAccount(scratch, home) {
  const lines = {
    passwd: `${NAME}:x:${ID}:${ID}::${home}:/bin/bash`,
    group: `${NAME}:x:${ID}:`,
    subuid: `${NAME}:${RANGE}`,
    subgid: `${NAME}:${RANGE}`,
  };
  for (const [table, line] of Object.entries(lines)) {
    writeFileSync(join(scratch, table), `${line}\n${readFileSync(`/etc/${table}`, "utf8")}`);
    chmodSync(join(scratch, table), 0o644);
    run(["mount", "--bind", join(scratch, table), `/etc/${table}`]);
  }
}

/** A path at which the user can read `directory`: its own, or else `spare`. */
function expose(directory, spare) {
  if (isReachable(directory)) return directory;
  mkdirSync(spare);
  if (othersMayEnter(directory)) {
    run(["mount", "--bind", "-o", "ro", directory, spare]);
  } else {
    run(["cp", "-a", `${directory}/.`, spare]);
    run(["chown", "-R", "-h", `${ID}:${ID}`, spare]);
  }
  return spare;
}

function runInside(scratch, command) {
  process.umask(0o022);
  const home = join(scratch, "home");
  mkdirSync(home);
  chownSync(home, ID, ID);
  addAccount(scratch, home);
  const checkout = expose(ROOT, join(scratch, "checkout"));
  const node = expose(join(process.execPath, "../.."), join(home, "node"));

  // The user gets root's registry and trust settings, but not its .npmrc, which may hold tokens.
  const registry = spawnSync("npm", ["config", "get", "registry"], { encoding: "utf8" }).stdout?.trim();
  if (registry) writeFileSync(join(home, ".npmrc"), `registry=${registry}\n`);
  const kept = /^(COFFERDAM_TEST_|SSL_CERT_|NODE_EXTRA_CA_CERTS$|(HTTPS?|NO)_PROXY$|LANG$|TERM$|CI$|NO_COLOR$)/i;
  const path = [
    join(node, "bin"),
    ...process.env.PATH.split(":").filter((entry) => entry.startsWith("/") && isReachable(entry)),
    SYSTEM_PATH,
  ];
  const env = {
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => kept.test(name))),
    HOME: home,
    USER: NAME,
    LOGNAME: NAME,
    PATH: path.join(":"),
  };
  const drop = [`--reuid=${ID}`, `--regid=${ID}`, "--clear-groups", "--inh-caps=-all", "--"];
  process.exitCode = spawnSync("setpriv", [...drop, ...command], { cwd: checkout, env, stdio: "inherit" }).status ?? 1;
}

function runOutside(command) {
  if (!IS_ROOT || command.length === 0)
    throw new SetupError("usage, as root: node scripts/unprivileged.mjs COMMAND...");
  const scratch = mkdtempSync("/tmp/cofferdam-user-");
  chmodSync(scratch, 0o755);
  // Ctrl-C reaches the command too. This process stays to clean up.
  process.on("SIGINT", () => {});
  const again = [process.execPath, process.argv[1], INSIDE, scratch, ...command];
  const { status } = spawnSync("unshare", ["--mount", "--propagation=private", ...again], { stdio: "inherit" });
  process.exitCode = status ?? 1;
  // The mounts never showed in this namespace, so this cannot reach into the checkout.
  rmSync(scratch, { recursive: true, force: true });
}

const args = process.argv.slice(2);
await attempt(() => (args[0] === INSIDE ? runInside(args[1], args.slice(2)) : runOutside(args)));
