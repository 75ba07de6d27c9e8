import { readFileSync } from "node:fs";
import { join } from "node:path";
import { directoryWith, freePort, run, startProgram, writeFiles } from "./servers/program.ts";

const PATH = "/usr/sbin:/usr/bin:/bin";

/** Makes a key, and gives the path of its private half. */
export async function makeKey({ type = "ed25519", passphrase = "" } = {}) {
  const path = join(directoryWith(), "key");
  await run("ssh-keygen", ["-q", "-t", type, "-N", passphrase, "-C", "test", "-f", path]);
  return path;
}

export const publicHalf = (key: string) => readFileSync(`${key}.pub`, "utf8").trim();

/**
 * OpenSSH as `git.example.test`, with the repositories `acme/app.git` and `acme/other.git`. Its users, `git` and
 * `deploy`, exist only in a namespace of its own.
 */
export async function startSshd({ settings = ["AcceptEnv GIT_PROTOCOL"] } = {}) {
  const [key, hostKey, ecdsaHostKey] = await Promise.all([makeKey(), makeKey(), makeKey({ type: "ecdsa" })]);
  const [home, port, host] = [directoryWith(), await freePort(), "git.example.test"];
  const inHome = (name: string) => join(home, name);
  const config = [
    `ListenAddress 127.0.0.1:${port}`,
    `HostKey ${hostKey}`,
    `HostKey ${ecdsaHostKey}`,
    `AuthorizedKeysFile ${inHome("authorized")}`,
    "AuthenticationMethods publickey",
    "StrictModes no",
    "PidFile none",
    ...settings,
  ];
  const authorize = (...keys: string[]) => writeFiles(home, { authorized: [key, ...keys].map(publicHalf).join("\n") });
  authorize();
  writeFiles(home, {
    config: config.join("\n"),
    passwd: ["git", "deploy"].map((user) => `${user}:*:4242:4242::${home}:/bin/sh\n`).join(""),
    known_hosts: `[${host}]:${port} ${publicHalf(hostKey)}\n`,
    "seed/README": "hello\n",
    log: "",
  });
  const git = async (...words: string[]) => (await run("git", words, { cwd: home, env: { PATH } })).stdout.trim();
  await git("init", "-qb", "main", "seed");
  await git("-C", "seed", "add", ".");
  await git("-C", "seed", "-c", "user.name=Test", "-c", "user.email=test@example.test", "commit", "-qm", "First");
  for (const name of ["app", "other"]) await git("clone", "-q", "--bare", "seed", `acme/${name}.git`);

  const log = () => readFileSync(inHome("log"), "utf8");
  const script =
    'mount --bind "$0/passwd" /etc/passwd && exec unshare --map-user=4242 --map-group=4242 /usr/sbin/sshd -D -f "$0/config" -E "$0/log"';
  const close = await startProgram(["unshare", "-Urm", "sh", "-c", script, home], { env: { PATH } }, async () => {
    if (!log().includes("Server listening")) throw new Error(log());
  });
  const rule = `tcp://${host}:${port}`;
  return {
    host,
    port,
    home,
    rule,
    key,
    hostKey,
    ecdsaHostKey,
    authorize,
    git,
    close,
    /** How many times it has let someone in. */
    logins: () => log().split("Accepted publickey").length - 1,
    url: (repository = "acme/app.git") => `ssh://git@${host}:${port}/~/${repository}`,
    /** A credential of a policy, for this server. */
    credential: (ssh = {}, more = {}) => ({
      from: `file:${key}`,
      hosts: [rule],
      ssh: { knownHosts: [inHome("known_hosts")], ...ssh },
      ...more,
    }),
  };
}
