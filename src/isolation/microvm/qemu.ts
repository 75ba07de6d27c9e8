/** QEMU's `microvm` machine, on KVM or emulated, driven over QMP. */
import { readFileSync } from "node:fs";
import type { Socket } from "node:net";
import { join } from "node:path";
import { printable } from "../../text.ts";
import { readLines } from "./sockets.ts";
import { type Driver, INSIDE, LINK_SOCKET } from "./vmm.ts";

/** The cache of translated code, in MiB. */
const TRANSLATIONS = 128;

/** Gives the function that runs a command. QMP answers in order. */
function speakQmp(socket: Socket, resumed: () => void) {
  const waiting: { resolve(value: unknown): void; reject(error: Error): void }[] = [];
  readLines(socket, (line) => {
    try {
      const answer = JSON.parse(line);
      if ("error" in answer) waiting.shift()?.reject(new Error(`QEMU: ${printable(`${answer.error.desc}`)}`));
      else if ("return" in answer) waiting.shift()?.resolve(answer.return);
      else if (answer.event === "RESUME") resumed();
    } catch {
      socket.destroy();
    }
  });
  return (execute: string, args = {}) =>
    new Promise<unknown>((resolve, reject) => {
      waiting.push({ resolve, reject });
      socket.write(`${JSON.stringify({ execute, arguments: args })}\n`);
    });
}

export const qemu: Driver = {
  name: "qemu",
  needsElf: false,
  mapsMemory: true,
  commandLine: "reboot=t",
  arguments: ({ kvm }, { memoryMib, cpus }, commandLine) =>
    [
      ["-nodefaults", "-no-user-config", "-no-reboot"],
      ["-display", "none"],
      ["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"],
      ["-machine", "microvm,acpi=on,rtc=on,memory-backend=ram,suppress-vmdesc=on"],
      ["-global", "migration.send-configuration=off"],
      ["-global", "virtio-mmio.force-legacy=false"],
      ["-accel", kvm ? "kvm" : `tcg,tb-size=${TRANSLATIONS}`],
      // Enough for programs built for x86-64-v2. Emulated AVX is slower than none.
      ["-cpu", kvm ? "host" : "Westmere-v1"],
      ["-smp", `${cpus}`],
      ["-m", `${memoryMib}M`],
      ["-object", `memory-backend-file,id=ram,size=${memoryMib}M,mem-path=${INSIDE.memory},share=off,reserve=off`],
      ["-chardev", "file,id=console,path=/proc/self/fd/1,append=on", "-serial", "chardev:console"],
      ["-chardev", `socket,id=link,path=${LINK_SOCKET}`],
      ["-device", "virtio-serial-device,max_ports=2", "-device", "virtserialport,chardev=link,nr=1"],
      ["-qmp", `unix:${INSIDE.sockets}/monitor`],
      commandLine
        ? ["-S", "-kernel", INSIDE.kernel, "-initrd", INSIDE.initramfs, "-append", commandLine]
        : ["-incoming", `unix:${INSIDE.sockets}/incoming`],
    ].flat(),
  async connect(sockets) {
    let resumed = () => {};
    const run = speakQmp(await sockets.accept("monitor"), () => resumed());
    await run("qmp_capabilities");
    const resume = async () => void (await run("cont"));
    return {
      boot: resume,
      resume,
      async restore(directory) {
        const incoming = await sockets.dial("incoming");
        await new Promise<void>((resolve) => {
          resumed = resolve;
          incoming.end(readFileSync(join(directory, "state")));
        });
      },
      async save() {
        await run("stop");
        // Despite its name, it works on any machine. It alone leaves out RAM that is mapped privately.
        await run("xen-save-devices-state", { filename: `${INSIDE.saved}/state`, live: false });
      },
      async networkDevices() {
        const listing = await run("human-monitor-command", { "command-line": "info network" });
        return `${listing}`.split("\n").filter((line) => line.trim()).length;
      },
    };
  },
};
