// Written against E2B's two packages alone. It gets the three variables, and nothing else.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "@e2b/code-interpreter";
import { Sandbox as Plain } from "e2b";

const until = async (isDone) => {
  while (!isDone()) await sleep(20);
};
const sandbox = await Sandbox.create({ metadata: { script: "yes" }, envs: { NAME: "world" }, timeoutMs: 600_000 });
const { commands, files, pty } = sandbox;
assert.equal((await commands.run("echo hello $NAME")).stdout, "hello world\n");
console.log((await commands.run("dmesg")).stdout);

const changed = [];
const watch = await files.watchDir(".", ({ name }) => void changed.push(name));
await files.write("numbers.txt", "1 2 3");
await until(() => changed.includes("numbers.txt"));
await watch.stop();
assert.equal(await (await fetch(await sandbox.downloadUrl("numbers.txt"))).text(), "1 2 3");

const screen = [];
const terminal = await pty.create({ cols: 80, rows: 24, onData: () => {} });
await terminal.disconnect();
const again = await pty.connect(terminal.pid, { onData: (data) => void screen.push(data) });
await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await again.wait();
assert.match(Buffer.concat(screen).toString(), /24 80/);

await sandbox.runCode("total = sum(map(int, open('numbers.txt').read().split()))");
assert.equal((await sandbox.runCode("total * 7")).text, "42");
assert.equal((await sandbox.runCode("1 / 0")).error.name, "ZeroDivisionError");
await sandbox.runCode("let count = 20", { language: "javascript" });
assert.equal((await sandbox.runCode("count + 1", { language: "javascript" })).text, "21");

const waiting = await commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
await waiting.disconnect();
assert.equal(await sandbox.pause(), true);
const [paused] = await Plain.list({ query: { metadata: { script: "yes" }, state: ["paused"] } }).nextItems();
const resumed = await Sandbox.connect(paused.sandboxId, { timeoutMs: 600_000 });
const { snapshotId } = await resumed.createSnapshot();
const [fork] = await resumed.fork();

for (const each of [resumed, fork, await Sandbox.create(snapshotId)]) {
  assert.equal((await each.runCode("total += 1\ntotal")).text, "7");
  const command = await each.commands.connect(waiting.pid);
  await command.sendStdin(each.sandboxId);
  await command.closeStdin();
  assert.equal((await command.wait()).stdout, each.sandboxId);
  assert.ok((await each.getMetrics()).at(-1).memUsed > 0);
  assert.equal(await each.kill(), true);
  assert.equal(await each.isRunning(), false);
}
assert.equal(await Plain.deleteSnapshot(snapshotId), true);
