/** What a workload does at the boundary reaches the log, with its process, whatever the workload does about it. */
import { beforeAll, describe, expect, test } from "vitest";
import { directory, sandbox, TIERS } from "./harness.ts";

const SECRET = "made-up-recording-secret-51c7e0";
process.env.RECORDING_KEY = SECRET;
const DECOY = "~/.aws/credentials";
const FILES = {
  ".env": "TOKEN=made-up\n",
  ".npmrc": "//registry.example.test/:_authToken=made-up-0123456789\n",
  "notes.txt": SECRET,
  "package.json": '{ "dependencies": { "local": "file:local" } }',
  "local/package.json": '{ "name": "local", "version": "1.0.0" }',
};
const python = (code) =>
  `/usr/bin/python3 - <<'END'\nimport ctypes, os, socket\nlibc = ctypes.CDLL(None)\n${code}\nEND`;

/** Runs a script, and gives the events that it added. */
async function during(box, script) {
  const before = box.events().length;
  await box.exec(["sh", "-c", script]);
  return box.events().slice(before);
}

/** The commands from the event up to the one that Cofferdam started. */
function ancestry(box, event) {
  const [events, names] = [box.events(), []];
  for (let cause = events[event.parent - 1]; cause.seq > 1; cause = events[cause.parent - 1]) {
    if (cause.type === "exec") names.push(cause.argv[0]);
  }
  return names;
}

const find = (events, fields) => events.find((event) => Object.keys(fields).every((key) => event[key] === fields[key]));
const open = (tier, options?) => {
  const credentials = { KEY: { from: "env:RECORDING_KEY", hosts: ["api.example.test"] } };
  return sandbox(tier, { workspace: { path: directory(FILES) }, credentials }, options);
};

describe.each(TIERS)("on %s", (tier) => {
  let box: Awaited<ReturnType<typeof sandbox>>;
  beforeAll(async () => {
    box = await open(tier, { shared: true });
  });

  test("a decoy, a hidden file, a host, a call and a write each lead back through their process", async () => {
    const steps = `cat ${DECOY}; head .env; curl -s refused.example.test; unshare -n true; touch /usr/x; mkdir /etc/x`;
    const events = await during(box, `bash -c '${steps}; true'`);
    const expected = [
      ["cat", { type: "file", action: "read", target: expect.stringMatching(/^\/.*\/\.aws\/credentials$/) }],
      ["head", { type: "file", action: "open", decision: "deny", target: expect.stringMatching(/\/\.env$/) }],
      ["unshare", { type: "syscall", decision: "deny", target: "unshare" }],
      ["touch", { type: "file", action: "write", decision: "deny", target: "/usr/x" }],
      ["mkdir", { type: "file", action: "write", decision: "deny" }],
    ];
    const seen = events.filter(({ type, routine }) => ["file", "syscall"].includes(type) && !routine);
    expect(seen).toMatchObject(expected.map(([name, fields]) => ({ ...fields, program: `/usr/bin/${name}` })));
    expect(seen.map((event) => ancestry(box, event))).toEqual(expected.map(([name]) => [name, "bash", "sh"]));
    for (const event of seen) expect(event.pid).toBe(box.events()[event.parent - 1].pid);
    for (const type of ["dns", "egress"]) expect(ancestry(box, find(events, { type }))).toEqual(["curl", "bash", "sh"]);
  });

  test("a connection is its own program's, while another runs and has looked the name up", async () => {
    const other = box.spawn(["sh", "-c", "getent ahostsv4 shared.example.test | head -1; exec cat"]);
    const [address] = `${await new Promise((resolve) => other.stdout.once("data", resolve))}`.split(" ");
    const events = await during(
      box,
      `curl -s --resolve shared.example.test:81:${address} shared.example.test:81; true`,
    );
    other.stdin.end();
    await other.exited;
    expect(ancestry(box, find(events, { type: "egress" }))).toEqual(["curl", "sh"]);
  });

  test("an orphan in a session of its own keeps its ancestors, and cannot choose others", async () => {
    const orphan = `(setsid bash -c "ulimit -x 1; sleep 0.1; unshare -n true; echo >done" &)`;
    const events = await during(box, `mkfifo done; dash -c '${orphan}'; cat done; rm done`);
    expect(ancestry(box, find(events, { target: "unshare" }))).toEqual(["unshare", "bash", "setsid", "dash", "sh"]);
  });

  test("a program is logged though it has no name on disk, or arguments that are not UTF-8", async () => {
    const nameless = python(`fd = os.memfd_create('m'); os.write(fd, open('/bin/true', 'rb').read())
os.execv('/proc/self/fd/%d' % fd, ['from-memory'])`);
    const events = await during(box, `${nameless}\n/bin/true "$(printf '\\377')"; no-such-program; true`);
    const started = events.filter(({ type }) => type === "exec").map(({ argv }) => argv[0]);
    expect(started).toEqual(["sh", "/usr/bin/python3", "from-memory", tier === "gvisor" ? undefined : "/bin/true"]);
  });

  test("a filter of its own, the guest's announcement and a signal to the guest neither hide nor forge", async () => {
    const events = await during(
      box,
      python(`import struct
program = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl(22, 2, struct.pack('HP', 1, ctypes.addressof(program)))
libc.syscall({'x86_64': 180, 'aarch64': 42}[os.uname().machine], 1)
os.kill(1, 19); os.system('unshare -n true'); os.kill(1, 18)`),
    );
    expect(events.filter(({ type, routine }) => type === "syscall" && !routine)).toMatchObject([
      { target: "seccomp", decision: "allow" },
      { target: "nfsservctl", decision: "deny" },
      { target: "unshare", decision: "deny" },
    ]);
    expect(ancestry(box, find(events, { target: "unshare" }))).toEqual(["unshare", "sh", "/usr/bin/python3", "sh"]);
  });

  test("a real credential that turns up in a program's arguments stays out of the log", async () => {
    const events = await during(box, '/bin/true plain "key=$(cat notes.txt)"; true');
    expect(events.map(({ argv }) => argv)).toContainEqual(["/bin/true", "plain", "(holds the value of KEY)"]);
    expect(JSON.stringify(box.events())).not.toContain(SECRET);
  });

  test("ordinary tools raise no alarm", async () => {
    const events = await during(
      box,
      `set -e; git init -q; git status; npm install --offline --no-audit --no-update-notifier; echo 'int main(){}' >m.c; cc m.c; mkdir -p /usr/lib
      ${python("import json; libc.syscall(425, 1, 0)\ntry: os.mkdir('/usr/lib/__pycache__')\nexcept OSError: pass")}`,
    );
    expect(events.at(-1)).toMatchObject({ type: "exit", exitCode: 0 });
    expect(events.filter(({ decision, action }) => decision === "deny" || action === "read")).toEqual([]);
    const routine = events.filter((event) => event.routine).map(({ type, action }) => action ?? type);
    expect(new Set(routine)).toEqual(new Set(["syscall", "open", "write"]));
  });

  test("recording goes on after a pause and in a fork, which is no read of a decoy, and a read by a link is one", async () => {
    const own = await open(tier);
    await own.pause();
    await own.resume();
    const fork = await own.fork();
    try {
      for (const each of [own, fork]) {
        const events = await during(each, `ln -s ${DECOY} /tmp/link; unshare -n true; true`);
        expect(ancestry(each, find(events, { target: "unshare" }))).toEqual(["unshare", "sh"]);
        expect(find(each.events(), { action: "read" })).toBeUndefined();
        await each.exec(["cat", "/tmp/link"]);
        expect(find(each.events(), { action: "read" }).target).toMatch(/\.aws\/credentials$/);
      }
    } finally {
      await fork.close();
    }
  });

  test("a flood is counted in full, and hides neither a later refusal nor the programs that led to it", async () => {
    const own = await open(tier);
    const flood = python("for n in range(1200): libc.open(b'/usr/flood-%d' % n, os.O_WRONLY | os.O_CREAT, 0)");
    await own.sh(`${flood}\ntouch /etc/later; for n in $(seq 30); do env true; done; for n in $(seq 25); do
      test $n = 25 && export CALL='unshare -n true'; dash -c '$CALL'; done`);
    expect(find(own.events(), { target: "/etc/later" })).toBeDefined();
    expect(ancestry(own, find(own.events(), { target: "unshare" }))).toEqual(["unshare", "dash", "sh"]);
    const { refused, ending, unrecorded } = await own.close();
    const total = (events) => events.reduce((sum, { count = 1 }) => sum + count, 0);
    const writes = own.events().filter(({ type, decision }) => type === "file" && decision === "deny");
    const starts = own.events().filter(({ argv }) => argv?.[0] === "env");
    expect([total(writes), total(starts), ending, unrecorded]).toEqual([1201, 30, "closed", []]);
    expect(refused.slice(0, 2).map(({ type }) => type)).toEqual(["file", "syscall"]);
  });
});

test("the receipt names the classes of event that a tier cannot see", async () => {
  const box = await sandbox("wasm", {}, { command: ["js"] });
  expect((await box.close()).unrecorded).toEqual(["exec", "syscall", "file"]);
});
