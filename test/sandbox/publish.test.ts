import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { IS_ROOT, sandbox } from "../conformance/harness.ts";

const STRANGER = { uid: 54321, gid: 54321, cwd: "/", env: {} };
const SERVER = `require("net").createServer({ allowHalfOpen: true }, (socket) => {
  socket.on("error", () => {}).on("data", (data) => process.stdout.write(data)).pipe(socket);
}).listen(3000, "127.0.0.1", () => console.log("up"))`;

async function echoing() {
  const box = await sandbox("container", { publish: ["0:3000"] });
  const { stdout } = box.spawn(["node", "-e", SERVER]);
  await once(stdout, "data");
  const heard = [];
  stdout.on("data", (data) => heard.push(`${data}`));
  const refusals = () => box.events().filter(({ action }) => action === "publish");
  return { port: box.ports[3000], heard, refusals };
}

const echo = (port, host = "127.0.0.1") => text(connect(port, host).end("own"));
const sending = (port) => ["-c", `exec 3<>/dev/tcp/127.0.0.1/${port}; echo stranger >&3`];

describe("a published port", () => {
  test("serves the user who started the run, who may have finished sending", async () => {
    const { port, refusals } = await echoing();
    execFileSync("/bin/bash", ["-c", `: <>/dev/tcp/127.0.0.1/${port}`]);
    expect(await echo(port)).toBe("own");
    const mapped = await echo(port, "::ffff:127.0.0.1").catch((error) => error.code);
    expect(["own", "EAFNOSUPPORT"]).toContain(mapped);
    expect(refusals()).toEqual([]);
  });

  test.skipIf(!IS_ROOT)("refuses another user, and logs that", async () => {
    const ask = (port) => text(spawn("/bin/bash", ["-c", `${sending(port)[1]}; head -1 <&3`], STRANGER).stdout);
    const plain = createServer((socket) => socket.pipe(socket)).listen(0, "127.0.0.1");
    onTestFinished(() => void plain.close());
    await once(plain, "listening");
    expect(await ask(plain.address().port)).toBe("stranger\n");

    const { port, heard, refusals } = await echoing();
    expect(await ask(port)).toBe("");
    // This one has gone before it is accepted, and the kernel then lists its socket as root's.
    execFileSync("/bin/bash", sending(port), STRANGER);
    await expect.poll(refusals).toMatchObject([
      { decision: "deny", target: `127.0.0.1:${port}`, reason: expect.stringContaining("uid 54321") },
      { decision: "deny", reason: expect.stringContaining("closed") },
    ]);
    expect(await echo(port)).toBe("own");
    await expect.poll(() => heard).toEqual(["own"]);
  });
});
