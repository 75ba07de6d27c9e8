/** Firecracker, driven over its HTTP API. The guest finds its one device through ACPI, which needs release 1.8. */
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { printable } from "../../text.ts";
import type { Sockets } from "./sockets.ts";
import { type Driver, INSIDE } from "./vmm.ts";

const GUEST_CID = 3;
const LARGEST_ANSWER = 1 << 16;

async function call(sockets: Sockets, method: string, path: string, body?: object): Promise<string> {
  const socket = await sockets.dial("monitor");
  try {
    const headers = { accept: "application/json", ...(body && { "content-type": "application/json" }) };
    const sent = request({ method, path, headers, createConnection: () => socket }).end(JSON.stringify(body));
    const [response] = (await once(sent, "response")) as [IncomingMessage];
    let text = "";
    for await (const chunk of response.setEncoding("utf8")) {
      text += chunk;
      if (text.length > LARGEST_ANSWER) throw new Error(`Firecracker's answer to ${method} ${path} is too long`);
    }
    if (response.statusCode === 200 || response.statusCode === 204) return text;
    throw new Error(`Firecracker refused ${method} ${path}: ${printable(text.slice(0, 300))}`);
  } finally {
    socket.destroy();
  }
}

export const firecracker: Driver = {
  name: "firecracker",
  needsElf: true,
  mapsMemory: false,
  commandLine: "reboot=k vsock=1",
  arguments: () => ["--api-sock", `${INSIDE.sockets}/monitor`],
  async connect(sockets, { memoryMib, cpus }) {
    const put = async (path: string, body: object) => void (await call(sockets, "PUT", path, body));
    const become = async (state: string) => void (await call(sockets, "PATCH", "/vm", { state }));
    return {
      async boot(commandLine) {
        // Its specification allows one processor or an even number.
        await put("/machine-config", { vcpu_count: cpus > 1 ? cpus - (cpus % 2) : 1, mem_size_mib: memoryMib });
        await put("/boot-source", {
          kernel_image_path: INSIDE.kernel,
          initrd_path: INSIDE.initramfs,
          boot_args: commandLine,
        });
        await put("/vsock", { guest_cid: GUEST_CID, uds_path: INSIDE.link });
        await put("/actions", { action_type: "InstanceStart" });
      },
      restore: () =>
        put("/snapshot/load", {
          snapshot_path: INSIDE.state,
          mem_backend: { backend_type: "File", backend_path: INSIDE.memory },
          resume_vm: true,
        }),
      async save() {
        await become("Paused");
        await put("/snapshot/create", {
          snapshot_type: "Full",
          snapshot_path: `${INSIDE.saved}/state`,
          mem_file_path: `${INSIDE.saved}/memory`,
        });
      },
      resume: () => become("Resumed"),
      networkDevices: async () => JSON.parse(await call(sockets, "GET", "/vm/config"))["network-interfaces"].length,
    };
  },
};
