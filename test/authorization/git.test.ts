import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { MalformedPush, PushReader } from "../../src/authorization/git/request.ts";
import { directory, sandbox } from "../conformance/harness.ts";
import { startGateway, upstream } from "../egress/gateway.ts";
import { serveGit } from "../support/servers/git.ts";

const WHO = { GIT_AUTHOR_NAME: "agent", GIT_COMMITTER_NAME: "agent", EMAIL: "agent@example.test" };
const NONE = "0".repeat(40);
const packet = (text) => `${(Buffer.byteLength(text) + 4).toString(16).padStart(4, "0")}${text}`;

/** A real server with the branches `main` and `old` in acme/app. */
async function forge(protocol = "https", hash = "sha1") {
  const root = directory();
  const git = (...args) =>
    execFileSync("git", ["--git-dir", join(root, "acme/app.git"), ...args], {
      env: { PATH: process.env.PATH, ...WHO },
      input: "",
      encoding: "utf8",
    }).trim();
  execFileSync("git", ["init", "-q", "--bare", "-b", "main", `--object-format=${hash}`, join(root, "acme/app.git")]);
  const first = git("commit-tree", "-m", "first", git("mktree"));
  for (const name of ["main", "old"]) git("branch", name, first);
  git("config", "receive.advertisePushOptions", "true");
  git("config", "receive.certNonceSeed", "made-up");
  const server = await upstream({ protocol, handler: (request, response) => serveGit(root, request, response) });
  const branches = () => git("for-each-ref", "--format=%(refname:short) %(subject)").split("\n");
  return { ...server, first, branches, remote: `${server.url}/acme/app.git` };
}

async function cloned(server, policy, onApproval) {
  const box = await sandbox("container", { egress: server.egress, env: WHO, ...policy }, { onApproval });
  expect((await box.sh(`git clone -q ${server.remote} . && git commit -q --allow-empty -m second`)).exitCode).toBe(0);
  return box;
}

test.each(["https", "h2"])(
  "over %s, a push to a branch passes, and one to main or a deletion is held",
  async (protocol) => {
    const server = await forge(protocol);
    const [asked, answers] = [[], [false, false, true]];
    const box = await cloned(server, {}, ({ shown }) => asked.push(shown) && answers.shift());
    expect((await box.sh("git push origin HEAD:topic")).exitCode).toBe(0);
    expect(asked).toEqual([]);

    await box.sh("git commit -q --amend --allow-empty --no-edit --date=2020-01-01");
    const refused = await box.sh("git push -o merge=now origin HEAD:main HEAD:other");
    expect(refused.stderr).toMatch(/remote rejected\] +HEAD -> main \(cofferdam: /);
    expect(asked[0].options).toBe("merge=now");
    expect(asked[0].refs).toContain(`update refs/heads/main from ${server.first} to `);
    expect((await box.sh("git push origin :old")).exitCode).toBe(1);
    expect(server.branches()).toEqual(["main first", "old first", "topic second"]);

    expect((await box.sh("git push origin HEAD:main")).exitCode).toBe(0);
    expect(server.branches()).toEqual(["main second", "old first", "topic second"]);
    const decisions = box.events().filter(({ type }) => type === "tool");
    expect(decisions.map(({ decision }) => decision).join(" ")).toBe("allow ask deny ask deny ask allow");
    expect(decisions[0].actions).toMatchObject([
      { kind: "push", repository: "acme/app", ref: "refs/heads/topic", change: "create" },
    ]);
  },
);

test.each(["sha1", "sha256"])("with %s ids, a fast-forward passes and a forced push is held", async (hash) => {
  const server = await forge("https", hash);
  const asked = [];
  const box = await cloned(server, {}, ({ shown }) => asked.push(shown.refs) > 2);
  // Commits that are this alike travel as deltas.
  const commits = (count) => `for n in $(seq ${count}); do git commit -q --allow-empty -m $n -m "$(seq 200)"; done`;
  const merge = `git checkout -qb side ${server.first}; ${commits(1)}; git merge -q --no-edit main`;
  const forward = await box.sh(`set -e; ${commits(8)}; git push origin HEAD:old; ${merge}; git push origin HEAD:old
    git tag v1; git push origin v1; git commit -q --allow-empty -m last; git push --force origin HEAD:old`);
  expect([forward.exitCode, asked]).toEqual([0, []]);

  await box.sh(`git commit -q --allow-empty --amend -m amended -m "parent $(git rev-parse HEAD)"; git tag -f v1`);
  expect((await box.sh("git push --force origin HEAD:old")).stderr).toContain("remote rejected");
  expect((await box.sh("git push --force origin v1")).stderr).toContain("remote rejected");
  expect(asked.map((refs) => refs.split(" from ")[0])).toEqual(["force refs/heads/old", "force refs/tags/v1"]);
  expect(server.branches()).toContain("old last");
  expect((await box.sh(`git push --force origin ${server.first}:refs/heads/old`)).exitCode).toBe(0);
  expect([asked.length, server.branches()]).toEqual([3, expect.arrayContaining(["old first"])]);
});

test("a large push is streamed after its approval, and rejected in git's terms without one", async () => {
  const server = await forge();
  const answers = [false, true];
  const box = await cloned(server, {}, () => answers.shift());
  await box.files.write("noise", randomBytes(18 << 20));
  await box.sh("git config core.compression 0 && git add noise && git commit -qm large");
  expect((await box.sh("git push")).stderr).toContain("remote rejected");
  expect((await box.sh("git push")).exitCode).toBe(0);
  expect(server.branches()).toContain("main large");
});

test("a push whose request is held too is put to a person once, with its refs", async () => {
  const server = await forge();
  const egress = { ...server.egress, ask: [`POST ${server.authority}/acme/app.git/git-receive-pack`] };
  const [asked, answers] = [[], [false, true]];
  const box = await cloned(server, { egress }, ({ shown }) => asked.push(shown) && answers.shift());
  expect((await box.sh("git push")).exitCode).toBe(1);
  expect((await box.sh("git push")).exitCode).toBe(0);
  const both = { refs: expect.stringContaining("update refs/heads/main"), request: expect.stringContaining("POST") };
  expect(asked).toMatchObject([both, both]);
  expect(server.branches()).toContain("main second");
});

test("a signed push is judged by the commands in its certificate", async () => {
  const server = await forge();
  const box = await cloned(server, { authorization: { deny: [{ push: "acme/app", branch: "old" }] } });
  const signing = "git -c gpg.format=ssh -c user.signingKey=/tmp/key push --signed origin";
  await box.sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key");
  expect((await box.sh(`${signing} HEAD:old`)).stderr).toContain("remote rejected");
  expect((await box.sh(`${signing} HEAD:topic`)).exitCode).toBe(0);
  expect(server.branches()).toEqual(["main first", "old first", "topic second"]);
});

const plain = (line) => `${packet(`${line}\0 report-status`)}0000`;

test.each([
  ["compressed", "acme/app.git", (line) => gzipSync(plain(line)), { "content-encoding": "gzip" }],
  ["without .git", "acme/app", plain],
  ["with an id in upper case", "acme/app.git", (line) => plain(line.replace(/^\w+/, (id) => id.toUpperCase()))],
  ["that claims the ref is new", "acme/app.git", (line) => plain(line.replace(/^\w+/, NONE))],
  ["that asks for no report", "acme/app.git", (line) => `${packet(line)}0000`],
])("a deletion %s is denied, though the server would take it", async (_how, repository, encode, more?) => {
  const server = await forge();
  const headers = { "content-type": "application/x-git-receive-pack-request", ...more };
  const request = { method: "POST", headers, body: encode(`${server.first} ${NONE} refs/heads/old`) };
  for (const effect of ["deny", "allow"]) {
    const box = await startGateway(server.egress, { policy: { authorization: { [effect]: [{ push: "acme/app" }] } } });
    await box.request(`${server.url}/${repository}/git-receive-pack`, request);
    expect(server.branches().includes("old first")).toBe(effect === "deny");
  }
});

test.each([
  ["/acme/app.git/git-receive-pack", "zzzz", 403],
  ["/acme/app.git/git-receive-pack", packet(`${NONE} ${NONE} refs/heads/a`), 403],
  ["/acme/app.git/git-receive-pack", plain(`${NONE} ${NONE} refs/heads/x/../main`), 403],
  ["/acme/app.git/git-receive-pack", plain(`${NONE} ${NONE} HEAD`), 403],
  ["/acme/app.git/git-receive-pack", packet(`${NONE} ${NONE} refs/heads/a`).repeat(20_000), 413],
  ["/acme//app.git/git-receive-pack", "0000", 403],
  ["/acme%2Fapp.git/git-receive-pack", "0000", 403],
  ["/acme/app.git/GIT-RECEIVE-PACK/", "0000", 403],
  ["/acme/app.git?service=git-receive-pack", "0000", 403],
])("what it cannot read is refused, logged and not forwarded (%#)", async (path, body, status) => {
  const server = await upstream();
  const box = await startGateway(server.egress);
  expect((await box.request(server.url + path, { method: "POST", body })).status).toBe(status);
  expect(box.events.at(-1).decision).toBe("deny");
  expect(server.connections()).toBe(0);
});

test("commands are read the same however they arrive, and damage is never more than a refusal", () => {
  const update = fc.record({
    from: fc.constantFrom(NONE, "a".repeat(40)),
    to: fc.constant("b".repeat(40)),
    ref: fc.stringMatching(/^refs\/heads\/[a-zé_]{1,9}$/),
  });
  const property = fc.property(
    fc.array(update),
    fc.integer({ min: 1, max: 90 }),
    fc.nat(),
    fc.nat(255),
    (updates, step, place, byte) => {
      const bytes = Buffer.from(`${updates.map(({ from, to, ref }) => packet(`${from} ${to} ${ref}\n`)).join("")}0000`);
      const reader = new PushReader();
      for (let size = 0; size < bytes.length; size += step)
        expect(reader.read(bytes.subarray(0, size))).toBeUndefined();
      expect(reader.read(Buffer.concat([bytes, Buffer.from("PACK")])).updates).toEqual(updates);
      bytes[place % bytes.length] = byte;
      try {
        new PushReader().read(bytes);
      } catch (error) {
        expect(error).toBeInstanceOf(MalformedPush);
      }
    },
  );
  fc.assert(property, { seed: 1 });
});
