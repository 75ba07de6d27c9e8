/** The host end, from the VMM's place and from the guest's. No VM runs here: the test itself is the guest. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { connect } from "node:net";
import { constants, homedir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { numbers } from "../../../src/isolation/frames.ts";
import { directory, kept, specFor, startWith } from "./stage.ts";

test("a probe in the VMM's place finds no secret, home, workspace, route or capability", async () => {
  const lower = directory({ file: "x" });
  const canary = join(directory({ canary: "x" }), "canary");
  const probe = (workspace) => `
    [ -e ${canary} ] && found="$found secret"
    [ -e ${homedir()} ] && found="$found home"
    for path in ${workspace} /proc/*/root/rootfs/work /proc/*/root/work; do [ -e $path/file ] && seen=" workspace"; done
    found="$found$seen"
    [ -e /proc/${process.pid}/root${canary} ] && found="$found supervisor"
    [ "$PROBED" ] && found="$found environment"
    while read -r name rest; do case $name in lo:) ;; *:) link=" link";; esac; done </proc/net/dev
    while read -r name value; do [ "$name$value" = CapPrm:0000000000000000 ] && powerless=yes; done </proc/self/status
    echo "found:$found$link; powerless: $powerless."`;
  process.env.PROBED = "1";
  const outside = execFileSync("/bin/dash", ["-c", probe(lower)], { encoding: "utf8" });
  expect(outside, "the control").toContain("found: secret home workspace supervisor environment");
  const inside = startWith(specFor({ lower }), ["/bin/dash", "-c", probe("/rootfs/work")]);
  await expect(inside).rejects.toThrow("found:; powerless: yes.");
});

test("a secret among the VMM's own libraries is masked", async () => {
  const prefix = directory({ "bin/.keep": "", "lib/open": "x", "lib/key": "x", "lib/state/key": "x" });
  copyFileSync("/bin/dash", join(prefix, "bin/vmm"));
  const spec = specFor({ hidden: ["lib/key", "lib/state"].map((path) => join(prefix, path)) });
  const probe = `cd ${prefix}/lib; for path in open key state/key; do [ -s $path ] && found="$found $path"; done; echo "found:$found."`;
  await expect(startWith(spec, [join(prefix, "bin/vmm"), "-c", probe])).rejects.toThrow("found: open.");
});

test("a guest that never answers is given up at the deadline, with what its console said", async () => {
  const vmm = ["/bin/dash", "-c", "echo stuck early; kill -STOP $$"];
  await expect(startWith(specFor(), vmm, { deadline: 1500 })).rejects.toThrow(
    /did not start: it gave no answer within 1.5 s\n {2}stuck early/,
  );
});

const Link = { file: 1, note: 3, awake: 10 };
const Op = { lookup: 1, getattr: 3, setattr: 4, mknod: 8, mkdir: 9, rename2: 45, read: 15, write: 16 };
const { EINVAL, EPERM, EROFS, ENOTDIR, ESTALE, EFBIG } = constants.errno;
const ROOT = 1;
const name = (text) => Buffer.from(`${text}\0`);
/** `fuse_read_in` and `fuse_write_in`. */
const range = (offset, size) => numbers(0, 0, offset, 0, size, 0, 0, 0, 0, 0);

async function playGuest(spec) {
  const starting = startWith(spec, ["/bin/sleep", "60"], { settle: async (control) => control.declareReady() });
  const path = join(spec.scratch, "vm/link_1024");
  await vi.waitUntil(() => existsSync(path), { timeout: 20_000 });
  const socket = connect(path).on("error", () => {});
  const send = (type, payload) => socket.write(Buffer.concat([numbers(type, payload.length), payload]));
  const replies = new Map();
  let held = Buffer.alloc(0);
  socket.on("data", (chunk) => {
    held = Buffer.concat([held, chunk]);
    while (held.length >= 8 && held.length >= 8 + held.readUInt32LE(4)) {
      const message = held.subarray(0, 8 + held.readUInt32LE(4));
      held = held.subarray(message.length);
      if (message.readUInt32LE(0) !== Link.file) continue;
      replies.get(message.readUInt32LE(16))?.({ error: 0 - message.readInt32LE(12), body: message.subarray(24) });
    }
  });
  await once(socket, "data");
  send(Link.awake, Buffer.alloc(0));
  const machine = kept(await starting);
  const ask = (opcode, node, ...parts): Promise<{ error: number; body: Buffer }> =>
    new Promise((resolve) => {
      replies.set(replies.size + 1, resolve);
      send(Link.file, Buffer.concat([numbers(0, opcode, replies.size, 0, node, 0, 0, 0, 0, 0), ...parts]));
    });
  async function find(path) {
    let node = ROOT;
    for (const part of path.split("/")) node = (await ask(Op.lookup, node, name(part))).body.readUInt32LE(0);
    return node;
  }
  return { machine, send, ask, find };
}

describe("the file server, given requests that no kernel would send", () => {
  const lower = directory({ file: "inside", "sub/other": "" });
  const outside = directory({ canary: "outside" });
  symlinkSync(outside, join(lower, "to-host"));
  symlinkSync("file", join(lower, "to-file"));
  const spec = specFor({ lower });
  let guest: Awaited<ReturnType<typeof playGuest>>;
  let work: number;
  beforeAll(async () => {
    guest = await playGuest(spec);
    work = await guest.find("work");
  });
  const errorOf = async (...request: Parameters<typeof guest.ask>) => (await guest.ask(...request)).error;

  test("reads and writes the workspace's upper layer, which is the control", async () => {
    const file = await guest.find("work/file");
    expect(await errorOf(Op.write, file, range(0, 2), Buffer.from("IN"))).toBe(0);
    expect(`${(await guest.ask(Op.read, file, range(0, 99))).body}`).toBe("INside");
    expect([spec.overlays[0].upper, lower].map((layer) => readFileSync(join(layer, "file"), "utf8"))).toEqual([
      "INside",
      "inside",
    ]);
  });

  test.each(["..", ".", "", "sub/other", "../../vm"])("refuses the name %j", async (text) => {
    expect(await errorOf(Op.lookup, work, name(text))).toBe(EINVAL);
    expect(await errorOf(Op.mkdir, work, numbers(0o755, 0), name(text))).toBe(EINVAL);
  });

  test("follows no link", async () => {
    expect(await errorOf(Op.lookup, await guest.find("work/to-host"), name("canary"))).toBe(ENOTDIR);
    expect(await errorOf(Op.read, await guest.find("work/to-file"), range(0, 99))).toBe(EINVAL);
  });

  test("keeps read-only what is read-only, whatever the guest's kernel thinks", async () => {
    expect(await errorOf(Op.write, await guest.find("etc/passwd"), range(0, 1), Buffer.from("x"))).toBe(EROFS);
    expect(await errorOf(Op.mkdir, await guest.find("usr"), numbers(0o755, 0), name("new"))).toBe(EROFS);
  });

  test("makes no device or whiteout, and opens no pipe", async () => {
    expect(await errorOf(Op.mknod, work, numbers(0o020600, 0, 0, 0), name("device"))).toBe(EPERM);
    expect(await errorOf(Op.rename2, work, numbers(work, 0, 4, 0), name("file"), name("moved"))).toBe(EINVAL);
    expect(await errorOf(Op.mknod, work, numbers(0o010600, 0, 0, 0), name("pipe"))).toBe(0);
    expect(await errorOf(Op.read, await guest.find("work/pipe"), range(0, 1))).toBe(EINVAL);
  });

  test("holds sizes and node ids to what there is", async () => {
    const file = await guest.find("work/file");
    expect(await errorOf(Op.read, file, range(0, 2 ** 30))).toBe(EINVAL);
    expect(await errorOf(Op.write, file, range(0, 4096), Buffer.from("short"))).toBe(EINVAL);
    expect(await errorOf(Op.write, file, range(spec.limits.disk, 1), Buffer.from("x"))).toBe(EFBIG);
    expect(await errorOf(Op.getattr, 2 ** 31)).toBe(ESTALE);
  });

  test("goes on answering after any run of requests, and has touched nothing outside", async () => {
    const FIXED = { 1: 0, 2: 8, 4: 88, 5: 0, 6: 0, 8: 16, 9: 8, 10: 0, 11: 0, 12: 8, 13: 8, 15: 40, 16: 40, 28: 40 };
    const sizes = { ...FIXED, 35: 16, 42: 8, 43: 32, 44: 40, 45: 16, 99: 0 };
    const word = fc.oneof(fc.nat(20), fc.constant(0), fc.nat(2 ** 32 - 1));
    const text = fc.constantFrom("a", "b", "sub", "file", "to-host", "work", "..", "x".repeat(300), outside);
    const request = fc.tuple(
      fc.constantFrom(...Object.entries(sizes)),
      fc.oneof(fc.constant(work), fc.nat(20)),
      fc.array(word, { minLength: 22, maxLength: 22 }),
      fc.array(text, { maxLength: 2 }),
    );
    for (const [[opcode, size], node, words, names] of fc.sample(request, { seed: 1, numRuns: 5000 })) {
      guest.ask(Number(opcode), node, numbers(...words).subarray(0, size), ...names.map(name));
    }
    expect(await Promise.race([errorOf(Op.getattr, ROOT), guest.machine.stopped])).toBe(0);
    expect([readdirSync(outside), readFileSync(join(lower, "file"), "utf8")]).toEqual([["canary"], "inside"]);
  });
});

test.each([
  ["a message of no known type", 99, "", /read the guest's message/],
  ["a request that is cut short", Link.file, "short", /read a file request/],
  ["a note that would pass for the host's own line", Link.note, "x\nsaved", /read the guest's note/],
  ["a message above the largest", Link.file, "x".repeat(5 * 2 ** 20), /Message too long/],
])("%s ends the sandbox", async (_what, type, payload, cause) => {
  const { machine, send } = await playGuest(specFor());
  send(type, Buffer.from(payload));
  expect(await machine.stopped).toMatch(cause);
});
