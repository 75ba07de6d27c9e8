// The microVM's start: from a cached snapshot, from nothing, and beside QEMU restoring the same snapshot by itself.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { ROOT } from "../scripts/lib/process.mjs";
import { compare } from "./parts.mjs";

/** `LINK_WAKE` of native/vm/vm.h, with a time and entropy of zeros. The guest's init answers it. */
const WAKE = Buffer.concat([new Uint8Array(Uint32Array.of(9, 80).buffer), Buffer.alloc(80)]);

async function loadDriver() {
  const entryPoints = [join(ROOT, "src/isolation/microvm/qemu.ts")];
  const { outputFiles } = await build({ entryPoints, bundle: true, platform: "node", format: "esm", write: false });
  return (await import(`data:text/javascript,${encodeURIComponent(outputFiles[0].text)}`)).qemu;
}

/** With no namespace, file or program: only until the guest's init answers. */
async function bareRestore(driver, snapshot, kvm, directory) {
  const { shape } = JSON.parse(readFileSync(join(snapshot, "machine.json"), "utf8"));
  const link = createServer().listen(join(directory, "link_1024"));
  const args = driver
    .arguments({ kvm }, shape)
    .map((word) => word.replace(/^unix:.*incoming$/, "fd:0"))
    .map((word) => word.replace("/vm", directory).replace("/guest", snapshot).replace("/proc/self/fd/1", "/dev/null"));
  args.splice(args.indexOf("-qmp"), 2);
  const began = performance.now();
  const child = spawn("qemu-system-x86_64", args, { stdio: ["pipe", "ignore", "inherit"] });
  child.stdin.end(readFileSync(join(snapshot, "state")));
  const [socket] = await once(link, "connection");
  socket.on("error", () => {}).write(WAKE);
  await once(socket, "data", { signal: AbortSignal.timeout(30_000) }).finally(() => child.kill("SIGKILL"));
  const taken = performance.now() - began;
  await once(child, "close");
  socket.destroy();
  await once(link.close(), "close");
  return taken;
}

export async function microvm() {
  console.log("A microVM with 1 GiB, from `Sandbox.create` to the first output of `echo`");
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const [path, cache] = ["workspace", "cache"].map((name) => join(directory, name));
  mkdirSync(path);
  const before = { ...process.env };
  Object.assign(process.env, { COFFERDAM_HOME: join(directory, "state"), COFFERDAM_VM_CACHE: cache });
  const { Sandbox } = await import("../dist/index.js");
  const snapshots = () => readdirSync(cache).flatMap((name) => (name.startsWith("boot-") ? [join(cache, name)] : []));
  let emulated;

  async function firstOutput() {
    const began = performance.now();
    const box = await Sandbox.create({ isolation: "microvm", workspace: { path }, limits: { memory: "1GiB" } });
    await once(box.spawn(["echo"]).stdout, "data");
    const taken = performance.now() - began;
    emulated = box.emulated;
    await box.close();
    return taken;
  }
  function cold() {
    for (const snapshot of snapshots()) rmSync(snapshot, { recursive: true });
    return firstOutput();
  }
  try {
    // The download and the probe of KVM happen once, and are not part of a boot.
    await firstOutput();
    const driver = await loadDriver();
    const timed = (routes, rounds) => compare(routes, rounds, "ms", (measure) => measure());
    const [booted] = await timed({ "with a cold boot": cold }, 3);
    const [restored, bare] = await timed(
      {
        [`from the cached snapshot${emulated ? " (emulated)" : ""}`]: firstOutput,
        "bare QEMU, until the guest's init answers": () => bareRestore(driver, snapshots()[0], !emulated, directory),
      },
      11,
    );
    return [
      { name: "microVM from a snapshot / its cold boot", ratio: restored / booted, most: 0.1 },
      { name: "microVM from a snapshot / a bare QEMU restore", ratio: restored / bare, most: 1.5 },
    ];
  } finally {
    for (const name of ["COFFERDAM_HOME", "COFFERDAM_VM_CACHE"]) delete process.env[name];
    Object.assign(process.env, before);
    rmSync(directory, { recursive: true, force: true });
  }
}
