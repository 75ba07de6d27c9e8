// The microVM's start: from a cached snapshot, from nothing, and beside QEMU restoring the same snapshot by itself.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { ROOT, SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading } from "../compare.mjs";

/** `LINK_WAKE` of native/vm/vm.h, with the time and no entropy. The guest's init answers it. */
const WAKE = Buffer.concat([new Uint8Array(Uint32Array.of(9, 80, Date.now() / 1000).buffer), Buffer.alloc(76)]);

async function loadDriver(outfile) {
  const contents = 'export * from "./qemu.ts"; export * from "./sockets.ts";';
  const stdin = { contents, resolveDir: join(ROOT, "src/isolation/microvm") };
  await build({ stdin, bundle: true, platform: "node", format: "esm", outfile });
  return import(outfile);
}

/** With no namespace, file or program: only until the guest's init answers. */
async function bareRestore({ qemu, Sockets }, snapshot, kvm, directory) {
  const { shape } = JSON.parse(readFileSync(join(snapshot, "machine.json"), "utf8"));
  const sockets = new Sockets(mkdtempSync(join(directory, "bare-")));
  const places = { "/vm": sockets.directory, "/guest": snapshot, "/proc/self/fd/1": "/dev/null" };
  const args = qemu
    .arguments({ kvm }, shape)
    .map((word) => word.replace(new RegExp(Object.keys(places).join("|")), (inside) => places[inside]));
  const connected = Promise.all([sockets.accept("link_1024"), qemu.connect(sockets)]);
  const began = performance.now();
  const child = spawn("qemu-system-x86_64", args, { stdio: ["ignore", "ignore", "inherit"] });
  const closed = once(child, "close");
  try {
    const [link, monitor] = await connected;
    await monitor.restore(snapshot);
    link.write(WAKE);
    const [answer] = await Promise.race([once(link, "data"), once(link, "close")]);
    if (!answer) throw new SetupError("the guest ended without an answer");
    return performance.now() - began;
  } finally {
    child.kill("SIGKILL");
    await closed;
    sockets.close();
  }
}

export async function microvm() {
  heading("A microVM with 1 GiB, from `Sandbox.create` to the first output of `echo`");
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const [path, cache] = ["workspace", "cache"].map((name) => join(directory, name));
  mkdirSync(path);
  process.env.COFFERDAM_VM_CACHE = cache;
  const { Sandbox } = await import("../../dist/index.js");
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
    const driver = await loadDriver(join(directory, "driver.mjs"));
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
    rmSync(directory, { recursive: true, force: true });
  }
}
