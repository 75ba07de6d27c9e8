import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { inflateRawSync } from "node:zlib";
import { afterEach, describe, expect, test } from "vitest";
import { smallImage } from "../support/image.ts";
import { startUpstream } from "../support/upstream.ts";
import { CLI, sandbox as create, directory, Sandbox, STATE, TIERS } from "./harness.ts";

const SECRET = "made-up-secret-7be20c94f1d3";
const FILE_SECRET = "made-up-file-secret-5a90e1";
/** A VM's snapshot grows with its memory. */
const sandbox = (tier, { limits = {}, ...policy } = {}, options = {}) =>
  create(tier, { ...policy, limits: { ...(tier === "microvm" && { memory: "200MiB" }), ...limits } }, options);

const image = await smallImage("saved:1", [
  ["opt/old/file", ""],
  ["opt/gone", ""],
]);
const forks = [];
afterEach(() => Promise.all(forks.splice(0).map((box) => box.close())));

function keep(fork) {
  forks.push(fork);
  return Object.assign(fork, { sh: (script) => fork.exec(["sh", "-c", script]) });
}

const forkOf = async (box) => keep(await box.fork());
const out = async (box, script) => {
  const { stdout, stderr } = await box.sh(script);
  return (stdout + stderr).trim();
};

/** gVisor's image is a header, its metadata and a checksum, and then deflated chunks, each after its size. */
function inflate(image) {
  const chunks = [];
  for (let at = 16 + Number(image.readBigUInt64BE(8)) + 32 + 4; at < image.length; at += 4 + image.readUInt32BE(at)) {
    chunks.push(inflateRawSync(image.subarray(at + 4, at + 4 + image.readUInt32BE(at))));
  }
  return chunks;
}

/** A VM's memory is mostly holes, which the helper's archive leaves out. */
function contentsOf({ id, isolation }) {
  const shelf = join(STATE, "snapshots");
  const name = readdirSync(shelf).find((entry) => entry.startsWith(id));
  const all = execFileSync(join(CLI, "../cofferdam-helper"), ["workspace", "contents", shelf, name], {
    maxBuffer: 2 ** 30,
  });
  if (isolation !== "gvisor") return all;
  return Buffer.concat([all, ...inflate(readFileSync(join(shelf, name, "memory/checkpoint.img")))]);
}

const lineFrom = async (stream) => `${(await once(stream, "data"))[0]}`.trim();

/** Keeps a count that exists nowhere but in its memory, and runs each line that it is sent on loopback. */
const SERVER = `
import os, socket, time, urllib.request
count, kept = 0, []
log = open("log", "a", buffering=1)
server = socket.create_server(("127.0.0.1", 7000))
print("up", flush=True)
while True:
    client = server.accept()[0]
    count += 1
    print("x" * 70000, flush=True)
    try: answer = eval(client.recv(4096))
    except Exception as error: answer = repr(error)
    client.sendall(str(answer).encode())
    client.close()
`;

async function serve(box) {
  const server = box.spawn(["python3", "-c", SERVER]);
  server.stderr.resume();
  await lineFrom(server.stdout);
  server.stdout.resume();
  return server;
}

const ask = async (box, line) =>
  (await box.exec(["bash", "-c", 'exec 3<>/dev/tcp/127.0.0.1/7000; printf %s "$0" >&3; cat <&3', line])).stdout;

describe.each(TIERS)("%s", (tier) => {
  const hasMemory = tier === "gvisor" || tier === "microvm";
  const only = (applies, reason) => (name, body) => test(name, ({ skip }) => (applies ? body() : skip(reason)));
  const withMemory = only(hasMemory, "this tier saves no memory");
  const onGvisor = only(tier === "gvisor", "this limit is gVisor's");

  test("pause stops every process, refuses new ones, and survives a snapshot; resume lets them go on", async () => {
    const box = await sandbox(tier);
    const ticker = box.spawn(["sh", "-c", "(while :; do echo; sleep 0.02; done) & wait"]);
    let ticks = 0;
    ticker.stdout.on("data", () => ticks++);
    const grows = async (wait) => {
      const before = ticks;
      await sleep(wait);
      return ticks > before;
    };
    await expect.poll(() => grows(100), { timeout: 10_000 }).toBe(true);
    await box.pause();
    await box.snapshot();
    await sleep(100);
    expect([box.paused, await grows(400)]).toEqual([true, false]);
    await expect(box.sh("true")).rejects.toThrow(/is paused\n.*cofferdam resume/);
    await box.resume();
    await expect.poll(() => grows(100), { timeout: 10_000 }).toBe(true);
    const types = box.events().flatMap(({ type }) => (type === "exec" ? [] : type));
    expect(types.slice(-3)).toEqual(["pause", "snapshot", "resume"]);
  });

  test("the timeout ends a paused sandbox", async () => {
    const box = await sandbox(tier, { limits: { timeout: "500ms" } });
    await box.pause();
    expect((await box.ended).ending).toBe("timeout");
  });

  test("a fork has the files, an identity of its own, and none of the others' later writes", async () => {
    const box = await sandbox(tier, { workspace: { path: directory({ gone: "", "old/file": "" }) } });
    await box.sh(`rm -r gone old; mkdir old; echo w > work; echo h > ~/h; cd /tmp; echo t > t; ln t same; ln -s t link
      mkdir shut; echo s > shut/s; chmod 0 shut/s shut; truncate -s 1G holes; touch -d @1000000000 t`);
    const [one, two] = (await box.fork({ count: 2 })).map(keep);
    const look = `ls . old; cat work ~/h; cd /tmp; stat -c '%h %Y' link -L; stat -c %a shut; stat -c %s holes
      chmod 700 shut shut/s; cat shut/s`;
    expect(await out(one, look)).toBe(".:\nold\nwork\n\nold:\nw\nh\n2 1000000000\n0\n1073741824\ns");
    const all = [box, one, two];
    for (const each of all) await each.sh("for file in work ~/h /tmp/t; do echo $COFFERDAM_RUN >> $file; done");
    for (const each of all) expect(await out(each, "tail -qn +2 work ~/h /tmp/t | uniq -c")).toBe(`3 ${each.id}`);
    expect(new Set(all.map(({ id }) => id)).size).toBe(3);
    expect((await Sandbox.snapshots()).filter(({ run }) => run === box.id)).toEqual([]);
  });

  test("what root did to an image is restored, over that image alone", async () => {
    const box = await sandbox(tier, { image, root: true });
    await box.sh("rm -r /opt/gone /opt/old; mkdir /opt/old; echo new > /opt/new");
    expect(await out(await forkOf(box), "cat /opt/new; ls /opt /opt/old")).toBe("new\n/opt:\nnew\nold\n\n/opt/old:");
    const from = await box.snapshot({ filesOnly: true });
    await expect(sandbox(tier, { workspace: { path: box.workspace } }, { from })).rejects.toThrow(
      `--image ${from.image}`,
    );
  });

  test("apply from a restored sandbox merges with the host's edits since, and loses none", async () => {
    const path = directory({ merged: "1\n2\n3\n4\n5\n", clash: "base\n" });
    const box = await sandbox(tier, { workspace: { path } });
    await box.sh("sed -i s/1/one/ merged; echo inside > clash");
    const from = await box.snapshot();
    await box.discard();
    writeFileSync(join(path, "merged"), "1\n2\n3\n4\nfive\n");
    writeFileSync(join(path, "clash"), "host\n");
    const restored = await sandbox(tier, { workspace: { path } }, { from });
    await expect(restored.apply()).rejects.toMatchObject({ code: "conflict" });
    await restored.apply(["merged"]);
    const read = (name) => readFileSync(join(path, name), "utf8");
    expect([read("merged"), read("clash")]).toEqual(["one\n2\n3\n4\nfive\n", "host\n"]);
  });

  withMemory("processes run on in a fork and in the original, with fresh entropy and the right time", async () => {
    const box = await sandbox(tier);
    const server = await serve(box);
    const echo = box.spawn(["cat"]);
    expect(await ask(box, "log.write('before\\n'), count")).toBe("(7, 1)");
    const from = await box.snapshot();
    await sleep(2000);
    const policy = { workspace: { path: box.workspace } };
    const all = [box, await sandbox(tier, policy, { from }), await sandbox(tier, policy, { from })];
    const randoms = new Set();
    for (const each of all) {
      const began = Date.now();
      const line = `"%d %f %s %d" % (count, time.time(), os.urandom(16).hex(), log.write("${each.id}"+chr(10)))`;
      const [count, time, random] = (await ask(each, line)).split(" ");
      expect([count, time * 1000 > began - 1000, time * 1000 < Date.now() + 1000]).toEqual(["2", true, true]);
      randoms.add(random);
    }
    expect(randoms.size).toBe(3);
    for (const each of all) expect(await out(each, "cat log")).toBe(`before\n${each.id}`);
    // More output than any credit or pipe holds, which nobody reads.
    for (let round = 0; round < 10; round++) await ask(all[1], "count");
    expect(await ask(await forkOf(all[1]), "count")).toBe("13");
    echo.stdin.write("still here\n");
    expect(await lineFrom(echo.stdout)).toBe("still here");
    server.kill();
    expect(await server.exited).toBe(143);

    const other = { ...policy, limits: { pids: 100 } };
    await expect(sandbox(tier, other, { from })).rejects.toThrow(
      /saved with limits.pids 4096, not 100\n.*--files-only/,
    );
    expect(await ask(await sandbox(tier, other, { from, filesOnly: true }), "count")).toBe("");
  });

  withMemory("streams that are busy during a snapshot lose no byte", async () => {
    const box = await sandbox(tier);
    const input = Buffer.from(Array.from({ length: 1_000_000 }, (_, n) => n).join("\n"));
    const [{ stdout }, fork] = await Promise.all([box.exec(["cat"], { input }), sleep(20).then(() => forkOf(box))]);
    expect(stdout === `${input}`).toBe(true);
    expect(await out(fork, "echo fine")).toBe("fine");
  });

  withMemory("a remembered address leads to the same name, under the restoring policy", async () => {
    const upstream = createServer((socket) =>
      socket
        .on("error", () => {})
        .once("data", (data) => {
          if (`${data}` === "bye") socket.end("bye");
          else socket.write("hello");
        }),
    );
    await once(upstream.listen(0, "127.0.0.1").unref(), "listening");
    const { port } = upstream.address();
    const egress = { allow: [`tcp://db.example.test:${port}`], pin: { "db.example.test": "127.0.0.1" } };
    const box = await sandbox(tier, { egress });
    await serve(box);
    const address = await ask(box, "socket.gethostbyname('db.example.test')");
    const dial = (word) =>
      `(kept.append(socket.create_connection(("${address}", ${port}))), kept[-1].send(b"${word}"), kept[-1].recv(9))[2]`;
    // One connection stays open, and the other stays closed by the server alone.
    expect([await ask(box, dial("hi")), await ask(box, dial("bye"))]).toEqual(["b'hello'", "b'bye'"]);
    const from = await box.snapshot();
    if (tier === "gvisor") await expect.poll(() => promisify(upstream.getConnections).call(upstream)).toBe(0);
    expect(await ask(box, dial("hi"))).toBe("b'hello'");
    const workspace = { path: box.workspace };
    expect(await ask(await sandbox(tier, { workspace, egress }, { from }), dial("hi"))).toBe("b'hello'");
    const closed = await sandbox(tier, { workspace }, { from });
    expect(await ask(closed, dial("hi"))).not.toContain("hello");
    expect(closed.events()).toContainEqual(
      expect.objectContaining({ decision: "deny", target: `db.example.test:${port}` }),
    );
    upstream.close();
  });

  test("a snapshot holds no secret, and a placeholder works through its own gateway alone", async () => {
    process.env.TEST_KEY = SECRET;
    const api = await startUpstream();
    const path = directory({ ".env": `TOKEN=${FILE_SECRET}\n` });
    const credentials = { KEY: { from: "env:TEST_KEY", hosts: [api.authority] } };
    const box = await sandbox(tier, { workspace: { path }, egress: api.egress, credentials });
    const call = (each, key) =>
      out(each, `curl -so /dev/null -w '%{http_code}' -H "Authorization: Bearer ${key}" ${api.url}`);
    const parents = await out(box, "echo $KEY | tee ~/kept");
    expect(await call(box, "$KEY")).toBe("200");
    await box.sh("cat .env > /tmp/seen");
    // The control for memory: a word that is put together in a process, and lies in no file.
    await lineFrom(box.spawn(["sh", "-c", 'a=only-in; b="$a-memory"; echo; read _']).stdout);
    const text = contentsOf(await box.snapshot());
    expect(text.includes("only-in-memory")).toBe(hasMemory);
    expect([parents, SECRET, FILE_SECRET].map((word) => text.includes(word))).toEqual([true, false, false]);

    const fork = await forkOf(box);
    const own = await out(fork, "echo $KEY");
    expect([await call(fork, parents), await call(box, own)]).toEqual(["403", "403"]);
    await box.close();
    expect([await call(fork, own), api.requests.at(-1).headers.authorization]).toEqual(["200", `Bearer ${SECRET}`]);
    await api.close();
  });

  withMemory("a connection that the gateway has closed, and a process has not, is no obstacle", async () => {
    const api = await startUpstream({ protocol: "http" });
    const box = await sandbox(tier, { egress: api.egress });
    await serve(box);
    const request = `b"GET / HTTP/1.1\\r\\nHost: ${api.authority}\\r\\nConnection: close\\r\\n\\r\\n"`;
    await ask(box, `kept.append(socket.create_connection(("${api.host}", ${api.port}))), kept[0].send(${request})`);
    expect(await ask(box, "kept[0].makefile().read()")).toContain("200");
    expect(await ask(await forkOf(box), "count")).toBe("3");
    await api.close();
  });

  withMemory("nor are connections that a process has closed, which linger in its kernel", async () => {
    const api = await startUpstream({ protocol: "http" });
    const box = await sandbox(tier, { egress: api.egress });
    await serve(box);
    const place = `(socket.gethostbyname("${api.host}"), ${api.port})`;
    const dual = `(lambda s, at: (s.connect(("::ffff:" + at[0], at[1])), s.close()))(socket.socket(socket.AF_INET6), ${place})`;
    const many = `len([socket.create_connection(at).close() for at in [${place}] * ${tier === "gvisor" ? 300 : 3}])`;
    expect([await ask(box, dual), await ask(box, many)]).toEqual(["(None, None)", expect.stringMatching(/^3/)]);
    expect(await out(box, `curl -sS ${api.url}`)).toBe("ok");
    expect([await ask(await forkOf(box), "count"), await out(box, `curl -sS ${api.url}`)]).toEqual(["3", "ok"]);
    await api.close();
  });

  withMemory("a server that waits with epoll goes on serving, and a git lock is still held", async () => {
    const box = await sandbox(tier);
    const script = `let n = 0; fs.openSync(".git/index.lock", "wx");
      http.createServer((_, answer) => answer.end(String(++n))).listen(8080, () => console.log())`;
    await box.sh("git init -q");
    await lineFrom(box.spawn(["node", "-e", script]).stdout);
    const get = (each) => out(each, "curl -s localhost:8080; ls .git/*.lock");
    expect(await get(box)).toBe("1.git/index.lock");
    const fork = await forkOf(await forkOf(box));
    expect([await get(fork), await get(box)]).toEqual(["2.git/index.lock", "2.git/index.lock"]);
  });

  onGvisor("a file that gVisor cannot save is named, and the sandbox goes on", async () => {
    const box = await sandbox(tier);
    await serve(box);
    await ask(box, "os.unlink('log')");
    await expect(box.snapshot()).rejects.toThrow(/a deleted file, \S+log.*\n.*--files-only/);
    expect(await ask(box, "count")).toBe("2");
    expect((await box.snapshot({ filesOnly: true })).memory).toBe(false);
  });
});

test("wasm: a program is paused, and a fork has the files", async () => {
  const path = directory({
    "write.js": 'import { writeFileSync } from "node:fs"; writeFileSync("made", "by js");',
    "late.js": 'console.log("up"); setTimeout(() => console.log("late"), 200);',
  });
  const box = await create("wasm", { workspace: { path } }, { command: ["js"] });
  expect(await box.exec(["js", "write.js"])).toMatchObject({ exitCode: 0, stderr: "" });
  const late = box.spawn(["js", "late.js"]);
  await lineFrom(late.stdout);
  await box.pause();
  expect(await Promise.race([late.exited, sleep(600, "paused")])).toBe("paused");
  expect(await (await forkOf(box)).diff()).toContain("+by js");
  await box.resume();
  expect(await late.exited).toBe(0);
});
