/** Real guests, through the backend alone. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, cpSync, openSync, readdirSync, statSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { guestKernel } from "../../../src/isolation/microvm/kernel.ts";
import { freshOrigin, start, startFrom } from "../../../src/isolation/microvm/start.ts";
import { directory, kept, sh, spawnIn, specFor } from "./stage.ts";

vi.setConfig({ testTimeout: 180_000, hookTimeout: 300_000 });

const RESEARCH = { policy: { profile: "research", emulation: true }, enforced: ["memory", "pids"] };
let origin: Awaited<ReturnType<typeof freshOrigin>>;
beforeAll(async () => {
  origin = await freshOrigin(specFor(), false);
});

function stub(name, value) {
  vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

test("two copies of the cached snapshot have their own entropy, and the host's time", async () => {
  const progress = vi.fn();
  const machines = [kept(await start(specFor({ progress }))), kept(await start(specFor({ progress })))];
  expect(progress).not.toHaveBeenCalled();
  const random = await Promise.all(machines.map((machine) => sh(machine, "cat /proc/sys/kernel/random/uuid")));
  expect(new Set(random).size).toBe(2);
  const before = Date.now();
  const time = Number(await sh(machines[0], "date +%s%3N"));
  expect(time).toBeGreaterThan(before - 1500);
  expect(time).toBeLessThan(Date.now() + 100);
  expect(machines[0].emulated).toBe(!origin.vmm.kvm);
});

test("two tenants never start from the same cached snapshot", async () => {
  const of = async (policy) => (await freshOrigin(specFor({ policy }), false)).from;
  expect(await of({ agent: "another" })).toBe(origin.from);
  expect(await of({ tenant: "another" })).not.toBe(origin.from);
});

test("a restored guest goes on with its processes, its open and its deleted files, and sees the new run's /etc", async () => {
  const first = specFor({ files: { "/etc/identity": "first\n" } });
  const machine = kept(await start(first));
  const script = `exec 3>log 4>gone 5<gone; rm gone; echo kept >&4; echo one >&3; mkfifo go; cat /etc/identity
    exec >/dev/null 2>&1; read word <go; echo $word >&3; cat <&5 >&3; echo >done`;
  await once(spawnIn(machine, script).stdout, "data");
  const number = await sh(machine, "stat -c %i log");
  const [restore, lower] = [join(directory(), "saved"), directory()];
  await machine.checkpoint(restore, async () => cpSync(join(first.overlays[0].upper, "log"), join(lower, "log")));
  const finish = (word) => `echo ${word} >go; until [ -e done ]; do sleep 0.1; done; cat log /etc/identity`;
  expect(await sh(machine, finish("original"))).toBe("one\noriginal\nkept\nfirst\n");

  await sleep(3000);
  execFileSync("mkfifo", [join(lower, "go")]);
  const copy = kept(await start(specFor({ restore, lower, files: { "/etc/identity": "second\n" } })));
  expect(await sh(copy, finish("copy"))).toBe("one\ncopy\nkept\nsecond\n");
  expect(await sh(copy, "stat -c %i log")).toBe(number);
  const before = Date.now();
  expect(Number(await sh(copy, "date +%s%3N"))).toBeGreaterThan(before - 1500);

  writeFileSync(join(restore, "files"), "damaged");
  await expect(start(specFor({ restore }))).rejects.toThrow(/snapshot's memory is damaged/);
});

describe("bad input", () => {
  test("a snapshot that cannot be written says why, and the sandbox goes on and can be saved later", async () => {
    const spec = specFor();
    const machine = kept(await start(spec));
    writeFileSync(join(spec.scratch, "vm/saved/memory"), "in the way");
    await expect(machine.checkpoint(join(directory(), "saved"))).rejects.toThrow(/cannot save.*memory: File exists/);
    expect(await sh(machine, "echo alive")).toBe("alive\n");
    await machine.checkpoint(join(directory(), "saved"));
  });

  test("a cached snapshot that is corrupt is made again", async () => {
    const cache = directory();
    const shared = process.env.COFFERDAM_VM_CACHE;
    for (const name of readdirSync(shared).filter((entry) => /^(kernel|failed)-/.test(entry))) {
      cpSync(join(shared, name), join(cache, name), { recursive: true });
    }
    stub("COFFERDAM_VM_CACHE", cache);
    // Both ask at once, and one boot serves them.
    const [{ from }, other] = await Promise.all([freshOrigin(specFor(), false), freshOrigin(specFor(), false)]);
    expect(other.from).toBe(from);
    const memory = openSync(join(from, "memory"), "r+");
    writeSync(memory, Buffer.alloc(2 ** 26), 0, 2 ** 26, 0);
    closeSync(memory);
    const progress = vi.fn();
    expect(await sh(kept(await start(specFor({ progress }))), "echo fine")).toBe("fine\n");
    expect(progress).toHaveBeenCalledWith(expect.stringContaining("damaged"));
    expect(readdirSync(cache).filter((name) => name.startsWith("work-"))).toEqual([]);
  });

  test("a kernel that cannot boot gives the VMM's reason, and leaves nothing half made", async () => {
    const modules = join(await guestKernel(() => {}), "modules");
    const tree = directory({ "boot/vmlinuz-1": "no kernel", "lib/modules/1/modules.builtin": "" });
    const cache = directory();
    stub("COFFERDAM_VM_CACHE", cache);
    stub("COFFERDAM_KERNEL", tree);
    await expect(start(specFor())).rejects.toThrow(/the kernel has no virtio_mmio module/);
    for (const name of readdirSync(modules))
      cpSync(join(modules, name), join(tree, `lib/modules/1/${name.slice(4)}.ko`));
    await expect(start(specFor())).rejects.toThrow(/\(qemu, emulated\) did not start: .*kernel/s);
    expect(readdirSync(cache).filter((name) => /^(work|boot)-/.test(name))).toEqual([]);
  });

  test("without QEMU, it says how to install it", async () => {
    stub("PATH", directory());
    await expect(start(specFor())).rejects.toThrow(/apt-get install qemu-system-x86/);
  });
});

describe("the profiles for hostile code", () => {
  test("refuse emulation without consent", async ({ skip }) => {
    skip(origin.vmm.kvm, "KVM works here");
    const spec = specFor({ ...RESEARCH, policy: { profile: "multi-tenant" } });
    await expect(start(spec)).rejects.toThrow(/needs KVM.*emulation: true/s);
  });

  test("refuse limits that only a watchdog would hold", async () => {
    const spec = specFor({ ...RESEARCH, enforced: [] });
    await expect(start(spec)).rejects.toThrow(/no cgroup for: memory, pids/);
  });

  test("research has no link, and verifies that before it starts and after a restore", async () => {
    const machine = kept(await start(specFor(RESEARCH)));
    expect(Object.values(machine.checks)).toEqual(Array(11).fill(true));
    expect(await sh(machine, "ls /sys/class/net")).toBe("lo\n");
    const restore = join(directory(), "saved");
    await machine.checkpoint(restore);
    expect(statSync(join(restore, "memory")).blocks * 512).toBeLessThan(statSync(join(restore, "memory")).size / 2);
    expect(kept(await start(specFor({ ...RESEARCH, restore }))).checks).toEqual(machine.checks);
  });

  test("the same checks refuse a VM that has a link, which is the control", async () => {
    await expect(startFrom(specFor(), origin, true)).rejects.toThrow(
      /nothing was run: engine-has-no-link, guest-has-no-link, container-has-no-link, container-has-no-route failed/,
    );
  });
});
