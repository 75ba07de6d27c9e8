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
assert.equal((await commands.run("echo hello $NAME $(whoami)", { user: "user" })).stdout, "hello world user\n");
console.log((await commands.run("dmesg")).stdout);
const doomed = await commands.run("sleep 600", { background: true });
assert.equal(await doomed.kill(), true);
await assert.rejects(doomed.wait(), { exitCode: -1 });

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

const context = await sandbox.createCodeContext();
const cells = [
  [{ context }, "n = sum(map(int, open('numbers.txt').read().split()))", "n += 1; print(n)"],
  [{ language: "javascript" }, "let n = 6", "console.log(++n)"],
  [{ language: "bash" }, "n=6", "echo $((++n))"],
];
for (const [where, first] of cells) await sandbox.runCode(first, where);
assert.equal((await sandbox.runCode("n * 7", { context })).text, "42");
assert.equal((await sandbox.runCode("n / 0", { context })).error.name, "ZeroDivisionError");

// A command and a cell are under way when it pauses.
const waiting = await commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
await waiting.disconnect();
const heard = [];
const onStdout = (line) => heard.push(line);
const waits = "import os, time; print('go')\nwhile not os.path.exists('open'): time.sleep(0.1)";
const cut = assert.rejects(sandbox.runCode(waits, { context, onStdout }));
await until(() => heard.length > 0);
assert.equal(await sandbox.pause(), true);
await cut;
const [paused] = await Plain.list({ query: { metadata: { script: "yes" }, state: ["paused"] } }).nextItems();
const resumed = await Sandbox.connect(paused.sandboxId, { timeoutMs: 600_000 });
await resumed.files.write("open", "");
const { snapshotId } = await resumed.createSnapshot();
const [fork] = await resumed.fork();

const copies = [resumed, fork, await Sandbox.create(snapshotId)];
for (const each of copies) {
  for (const [where, , next] of cells) assert.equal((await each.runCode(next, where)).logs.stdout.join(""), "7\n");
  const command = await each.commands.connect(waiting.pid);
  await command.sendStdin(each.sandboxId);
  await command.closeStdin();
  assert.equal((await command.wait()).stdout, each.sandboxId);
  assert.ok((await each.getMetrics()).at(-1).memUsed > 0);
}

const plot = "import matplotlib.pyplot as plt; plt.bar(['n'], [n]); plt.show()";
const { results, error } = await fork.runCode(plot, { context, timeoutMs: 0 });
assert.equal(error, undefined);
assert.match(results[0].png, /^iVBOR/);
assert.deepEqual([results[0].chart.type, results[0].chart.elements[0].value], ["bar", 7]);

for (const each of copies) assert.deepEqual([await each.kill(), await each.isRunning()], [true, false]);
assert.equal(await Plain.deleteSnapshot(snapshotId), true);
