// The kill switch, on sandboxes that all upload without end.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CLI, SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading, row } from "../compare.mjs";

const SANDBOXES = 50;
const ROUNDS = 3;
const HOST = "bench.example.test";

/** Gives the times from the start of `cofferdam kill --all` to the last byte at the server, and to its return. */
async function killAll(directory) {
  const senders = new Set();
  let lastByte = 0;
  const server = createServer((socket) => {
    socket.on("error", () => {});
    socket.on("data", () => {
      senders.add(socket);
      lastByte = performance.now();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  const policy = join(directory, "policy.json");
  const egress = { allow: [`${HOST}:${port}`], pin: { [HOST]: "127.0.0.1" } };
  writeFileSync(policy, JSON.stringify({ profile: "trusted", egress, limits: { timeout: "5m" } }));
  const env = { PATH: process.env.PATH, COFFERDAM_HOME: join(directory, "state") };
  const cwd = mkdtempSync(join(directory, "work-"));
  // Each in a session of its own, as from its own terminal, which is how the kernel shares the processors out.
  const cofferdam = (...args) =>
    once(spawn(process.execPath, [CLI, ...args], { cwd, env, stdio: "ignore", detached: true }), "exit");

  // 4 KiB twenty times a second, from each.
  const upload = `exec 3<>/dev/tcp/${HOST}/${port}; printf 'POST / HTTP/1.1\\r\\nHost: ${HOST}:${port}\\r\\nContent-Length: 1000000000000\\r\\n\\r\\n' >&3
    while printf '%4096s' '' >&3; do read -rt 0.05 -u 3; done`;
  const runs = [];
  try {
    while (runs.length < SANDBOXES) {
      let ended = false;
      runs.push(cofferdam("run", "--policy", policy, "--", "bash", "-c", upload).finally(() => (ended = true)));
      while (senders.size < runs.length && !ended) await sleep(10);
      if (ended) throw new SetupError("a sandbox ended before it was killed");
    }
    const began = performance.now();
    const [code] = await cofferdam("kill", "--all");
    const returned = performance.now();
    const codes = [code, ...new Set((await Promise.all(runs)).map(([code]) => code))];
    if (`${codes}` !== "0,137") throw new SetupError(`kill, and then the runs, exited with ${codes}`);
    return { cut: lastByte - began, done: returned - began };
  } finally {
    await cofferdam("kill", "--all");
    server.close();
  }
}

export async function kill(stage) {
  heading(`Killing ${SANDBOXES} busy sandboxes, each with a supervisor of its own`);
  const [srt] = await compare({ "srt's start, on the idle machine": stage.srtProxy }, 11, "ms", async (route) => {
    const began = performance.now();
    await stage.output(route, ["/bin/true"]);
    return performance.now() - began;
  });
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const ends = [];
  const [cut] = await compare({ "to the last byte out of any": directory }, ROUNDS, "ms", async () => {
    const times = await killAll(directory);
    ends.push(times.done);
    return times.cut;
  }).finally(() => rmSync(directory, { recursive: true, force: true }));
  row("until all are destroyed and cleaned up", ends.sort((one, other) => one - other)[ends.length >> 1], "ms");
  return [{ name: `${SANDBOXES} sandboxes cut off / srt's start`, ratio: cut / srt, most: 1 }];
}
