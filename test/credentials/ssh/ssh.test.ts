import { spawn } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { revokeAgent } from "../../../src/credentials/revocations.ts";
import { judgeSsh } from "../../../src/credentials/ssh/commands.ts";
import { directoryWith, run, startProgram, writeFiles } from "../../support/servers/program.ts";
import { makeKey, publicHalf, startSshd } from "../../support/sshd.ts";
import { listen } from "../../support/upstream.ts";
import { openBroker } from "../open-broker.ts";

const sshd = await startSshd();
afterAll(() => sshd.close());

/** OpenSSH and git, with no key, whose connections end at the broker. */
async function through(credentials, server = sshd) {
  const opened = await openBroker(credentials.from ? { KEY: credentials } : credentials);
  const serve = opened.broker.terminator(server);
  const dial = async () => {
    const socket = connect(server.port, "127.0.0.1");
    return once(socket, "connect").then(() => socket);
  };
  const front = await listen(
    createServer({ pauseOnConnect: true, allowHalfOpen: true }, (socket) => serve(socket, dial)),
  );
  onTestFinished(() => front.close());
  const cwd = directoryWith({ known: opened.broker.setup.files["/etc/ssh/ssh_known_hosts"] });
  const settings = `HostName 127.0.0.1,Port ${front.port},HostKeyAlias [${server.host}]:${server.port},BatchMode yes,PubkeyAuthentication no,UserKnownHostsFile ${cwd}/known`;
  writeFiles(cwd, { config: settings.replaceAll(",", "\n") });
  const env = { PATH: process.env.PATH, GIT_SSH_COMMAND: `ssh -F ${cwd}/config` };
  const shell = (script) => run("sh", ["-ec", script], { cwd, env, maxBuffer: 2 ** 26 }).catch((failure) => failure);
  const start = (...words) => spawn("ssh", ["-F", "config", `git@${server.host}`, ...words], { cwd, env });
  return { ...opened, front, cwd, shell, start };
}

const LIST = "git ls-remote git@git.example.test:acme/app.git";
const COMMIT = "git -c user.name=Test -c user.email=test@example.test commit -qm Next";
const knownAs = (key) => ({ knownHosts: [join(directoryWith({ known: `${sshd.host} ${publicHalf(key)}` }), "known")] });

test("git clones and pushes 10 MB, and each use is logged", async () => {
  const { shell, cwd, events, front } = await through(sshd.credential());
  writeFiles(cwd, { large: randomBytes(10_000_000) });
  const pushed = await shell(`git clone -q git@host:acme/app.git; cd app; cp ../large .; git add .; ${COMMIT}
    git push -q origin HEAD:next; git rev-parse HEAD; git clone -qb next git@host:acme/app.git ../again; cmp large ../again/large`);
  expect([pushed.code, pushed.stderr]).toEqual([undefined, ""]);
  expect(pushed.stdout.trim()).toBe(await sshd.git("-C", "acme/app.git", "rev-parse", "next"));
  const uses = events.filter(({ type }) => type === "credential");
  expect(uses.map(({ decision, service, repository }) => `${decision} ${service} ${repository}`)).toEqual(
    ["upload", "receive", "upload"].map((service) => `allow ${service}-pack acme/app`),
  );
  await vi.waitFor(() => expect(front.open()).toBe(0));
});

test("a push to main is held, and reaches the server only if it is approved", async () => {
  const server = await startSshd();
  onTestFinished(server.close);
  const { shell, cwd, approvals } = await through(server.credential(), server);
  const answers = [false, true];
  approvals.listen(
    "callback",
    ({ actions: [{ repository, ref }] }) => `${repository} ${ref}` === "acme/app refs/heads/main" && answers.shift(),
  );
  const subject = () => server.git("-C", "acme/app.git", "log", "-1", "--format=%s", "main");
  writeFiles(cwd, { large: randomBytes(5_000_000) });
  const refused = await shell(
    `git clone -q git@host:acme/./app.git; cd app; cp ../large .; git add .; ${COMMIT}; git push`,
  );
  expect(refused.stderr).toContain("cofferdam: the push is refused: approval was denied");
  expect(await subject()).not.toBe("Next");
  expect((await shell("git -C app push; git -C app push")).code).toBeUndefined();
  expect(await subject()).toBe("Next");
});

test("git's newer protocol is spoken where the server takes the variable, and the older where not", async () => {
  const plain = await startSshd({ settings: [] });
  onTestFinished(plain.close);
  for (const server of [sshd, plain]) {
    const { stdout, stderr } = await (await through(server.credential(), server)).shell(`GIT_TRACE_PACKET=1 ${LIST}`);
    expect([stdout.includes("refs/heads/main"), stderr.includes("version 2")]).toEqual([true, server === sshd]);
  }
});

test.each([
  ["ssh -F config git@host touch planted", "runs only git's own commands"],
  [`ssh -F config git@host "git-upload-pack 'acme/app.git'; touch planted"`, "runs only git's own commands"],
  ["ssh -F config -T git@host </dev/null", "opens no shell"],
  ["ssh -F config -s git@host sftp </dev/null", "no subsystem"],
  ["ssh -F config git@host git-lfs-authenticate acme/app.git download", "Git LFS"],
  [`ssh -F config -W 127.0.0.1:${sshd.port} git@host`, "open failed"],
  [`ssh -F config -N -o ExitOnForwardFailure=yes -R 127.0.0.1:0:127.0.0.1:${sshd.port} git@host`, "forwarding failed"],
  ["git ls-remote deploy@host:acme/app.git", "logs in as git only"],
  ["git ls-remote git@host:acme/other.git", "not bound to the repository acme/other"],
  ["git ls-remote git@host:acme/app/../other.git", "on plain paths"],
  ["git clone -q git@host:acme/app; git -C app push origin HEAD:refused", "may fetch but not push"],
])("%s is refused before the key is used", async (script, reason) => {
  const { shell, events } = await through(sshd.credential({ repositories: ["acme/app"], push: false }));
  const before = sshd.logins();
  const { code, stderr } = await shell(script);
  expect([code > 0, stderr]).toEqual([true, expect.stringContaining(reason)]);
  expect(events.at(-1)).toMatchObject({ type: "credential", decision: "deny", target: "KEY" });
  expect(sshd.logins() - before).toBe(script.includes("clone") ? 1 : 0);
  expect(existsSync(join(sshd.home, "planted"))).toBe(false);
});

test("whatever passes as a git command is one path to a shell", () => {
  const path = fc.string({ unit: fc.constantFrom(..."aaab/.-~ '\"$`\\;\n!"), maxLength: 5 });
  const permits = fc
    .sample(path, { seed: 5, numRuns: 3000 })
    .map((text) => judgeSsh("KEY", {}, { user: "git", command: `git-upload-pack '${text}'` }));
  const commands = permits.flatMap(({ command }) => command ?? []);
  expect(commands.length).toBeGreaterThan(100);
  for (const command of commands) expect(command).toMatch(/^git-upload-pack '[^-][^'\\\n!]*'$/);
});

test("each repository can have a key of its own", async () => {
  const second = await makeKey({ type: "rsa" });
  sshd.authorize(second);
  const { shell, events } = await through({
    APP: sshd.credential({ repositories: ["acme/app.git"] }),
    REST: sshd.credential({ repositories: ["acme/*"] }, { from: `file:${second}` }),
  });
  expect((await shell(`${LIST}; git ls-remote git@host:acme/other`)).code).toBeUndefined();
  expect(events.map(({ target, decision }) => `${target} ${decision}`)).toEqual(["APP allow", "REST allow"]);
});

test("with commands: any, both streams and the exit code arrive whole at a slow reader", async () => {
  const data = randomBytes(6_000_000);
  writeFiles(sshd.home, { data });
  const child = (await through(sshd.credential({ commands: "any" }))).start("cat data & cat data >&2; wait; exit 7");
  const digest = async (chunks) => {
    const hash = createHash("sha256");
    for await (const chunk of chunks) await new Promise((resolve) => setTimeout(resolve, 2, hash.update(chunk)));
    return hash.digest("hex");
  };
  const [[code], ...digests] = await Promise.all([once(child, "exit"), digest(child.stdout), digest(child.stderr)]);
  expect([code, ...digests]).toEqual([7, await digest([data]), await digest([data])]);
});

test("a server with another host key is never logged in to", async () => {
  const { shell } = await through(sshd.credential(knownAs(await makeKey())));
  const before = sshd.logins();
  expect((await shell(LIST)).stderr).toContain("host key is not the known one");
  expect(sshd.logins()).toBe(before);
  expect((await (await through(sshd.credential(knownAs(sshd.ecdsaHostKey)))).shell(LIST)).stdout).toContain("main");
});

test("a key that the server does not know is said to be that", async () => {
  const { shell } = await through(sshd.credential({}, { from: `file:${await makeKey()}` }));
  expect((await shell(LIST)).stderr).toContain("does not accept the key for the user git");
});

test("the key serves no other host or port", async () => {
  const { broker } = await through(sshd.credential());
  expect(broker.terminator({ host: "other.example.test", port: sshd.port })).toBeUndefined();
  expect(broker.terminator({ host: sshd.host, port: 22 })).toBeUndefined();
});

test("a key with a passphrase opens with it", async () => {
  const key = await makeKey({ passphrase: process.env.TEST_KEY });
  sshd.authorize(key);
  const from = `file:${key}`;
  await expect(through(sshd.credential({}, { from }))).rejects.toThrow("has a passphrase");
  const wrong = { passphrase: { command: ["echo", "wrong"] } };
  await expect(through(sshd.credential(wrong, { from }))).rejects.toThrow("does not open with that passphrase");
  const { shell } = await through(sshd.credential({ passphrase: "env:TEST_KEY" }, { from }));
  expect((await shell(LIST)).stdout).toContain("main");
});

test("a key that was pasted, with Windows line ends and trailing spaces, is read", async () => {
  vi.stubEnv("TEST_KEY", readFileSync(sshd.key, "utf8").replaceAll("\n", " \r\n"));
  expect((await (await through(sshd.credential({}, { from: "env:TEST_KEY" }))).shell(LIST)).stdout).toContain("main");
});

test("an agent's key is used", async () => {
  const socket = join(directoryWith(), "agent");
  const ready = async () => expect(existsSync(socket)).toBe(true);
  onTestFinished(await startProgram(["/usr/bin/ssh-agent", "-D", "-a", socket], {}, ready));
  vi.stubEnv("SSH_AUTH_SOCK", socket);
  const credential = sshd.credential({}, { from: "ssh-agent" });
  await expect(through(credential)).rejects.toThrow("holds no key");
  await run("ssh-add", [sshd.key]);
  expect((await (await through(credential)).shell(LIST)).stdout).toContain("main");
});

test("an unknown host or a wrong file stops the run", async () => {
  await expect(through(sshd.credential({}, { hosts: ["tcp://new.example.test:22"] }))).rejects.toThrow(
    "no host key of new.example.test",
  );
  await expect(through(sshd.credential({}, { from: `file:${sshd.key}.pub` }))).rejects.toThrow("is a public key");
  await expect(through(sshd.credential({}, { from: "env:TEST_KEY" }))).rejects.toThrow("is no private key");
});

test("a session that is logged in ends when its agent is revoked", async () => {
  const child = (await through(sshd.credential())).start("git-upload-pack 'acme/app.git'");
  await once(child.stdout, "data");
  revokeAgent({ agent: "fixer" });
  expect((await once(child, "exit"))[0]).toBe(255);
});

test("a client that speaks no SSH is dropped, and the next is served", async () => {
  const { front, shell } = await through(sshd.credential());
  for (const text of ["GET / HTTP/1.1\r\n\r\n", `SSH-2.0-x\r\n${"\xff".repeat(100)}`]) {
    await new Promise((resolve) =>
      connect(front.port, "127.0.0.1")
        .on("error", () => {})
        .on("close", resolve)
        .resume()
        .end(text),
    );
  }
  await vi.waitFor(() => expect(front.open()).toBe(0));
  expect((await shell(LIST)).stdout).toContain("main");
});
