/** Firecracker needs KVM, so here its driver talks to a server that holds each call to the published specification. */
import { once } from "node:events";
import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import Ajv from "ajv";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { parse } from "yaml";
import { usableVmms, vetFirecracker } from "../../../src/isolation/microvm/choose.ts";
import { firecracker } from "../../../src/isolation/microvm/firecracker.ts";
import { decompressKernel, guestKernel } from "../../../src/isolation/microvm/kernel.ts";
import { Sockets } from "../../../src/isolation/microvm/sockets.ts";
import { mayOpenKvm } from "../../../src/isolation/microvm/vmm.ts";
import { directory } from "./stage.ts";

const SPECIFICATION = fileURLToPath(new URL("../../../../shared/data/firecracker/firecracker.yaml", import.meta.url));
const SHAPE = { memoryMib: 512, cpus: 3, sealed: false, root: false };

/** Gives what is wrong with a call, if anything. */
function loadJudge() {
  const { paths, definitions } = parse(readFileSync(SPECIFICATION, "utf8"));
  // Firecracker refuses fields that it does not know, which the specification leaves unsaid.
  for (const definition of Object.values(definitions)) definition.additionalProperties ??= false;
  const ajv = new Ajv({ strict: false, validateFormats: false });
  return (method, path, body) => {
    const operation = paths[path]?.[method.toLowerCase()];
    if (!operation) return "no such operation";
    const schema = operation.parameters?.find((parameter) => parameter.in === "body")?.schema;
    if (!schema) return body === undefined ? undefined : "it takes no body";
    return ajv.validate({ ...schema, definitions }, body) ? undefined : ajv.errorsText();
  };
}

async function serve(judge, path) {
  const calls = [];
  const server = createServer(async (request, response) => {
    const sent = await text(request);
    const body = sent ? JSON.parse(sent) : undefined;
    calls.push([`${request.method} ${request.url}`, body]);
    const problem = judge(request.method, request.url, body);
    if (problem) response.writeHead(400).end(JSON.stringify({ fault_message: problem }));
    else if (request.method === "GET") response.end(JSON.stringify({ "network-interfaces": [{}] }));
    else response.writeHead(204).end();
  });
  await once(server.listen(path), "listening");
  onTestFinished(() => void server.close());
  return calls;
}

function openSockets() {
  const sockets = new Sockets(directory());
  onTestFinished(() => sockets.close());
  return { sockets, path: join(sockets.directory, "monitor") };
}

describe("Firecracker's driver", () => {
  test("makes only calls that the specification allows, in the order that it asks for", async ({ skip }) => {
    skip(!existsSync(SPECIFICATION) && !process.env.COFFERDAM_TEST_ALL, "needs Firecracker's API specification");
    const judge = loadJudge();
    expect(judge("PUT", "/vsock", { guest_cid: 2, uds_path: "x" }), "the control").toMatch(/guest_cid/);
    expect(judge("PATCH", "/vm", { state: "Paused", other: 1 }), "the control").toMatch(/additional/);
    const { sockets, path } = openSockets();
    const monitor = await firecracker.connect(sockets, SHAPE);
    // Firecracker makes its socket some time after it starts.
    const booting = monitor.boot("console=ttyS0");
    const calls = await serve(judge, path);
    await booting;
    await monitor.save();
    await monitor.resume();
    await monitor.restore("/anywhere");
    expect(await monitor.networkDevices()).toBe(1);
    expect(calls).toMatchObject([
      ["PUT /machine-config", { vcpu_count: 2, mem_size_mib: 512 }],
      ["PUT /boot-source", { boot_args: "console=ttyS0" }],
      ["PUT /vsock", {}],
      ["PUT /actions", { action_type: "InstanceStart" }],
      ["PATCH /vm", { state: "Paused" }],
      ["PUT /snapshot/create", {}],
      ["PATCH /vm", { state: "Resumed" }],
      ["PUT /snapshot/load", { resume_vm: true }],
      ["GET /vm/config", undefined],
    ]);
  });

  test("passes on a refusal", async () => {
    const { sockets, path } = openSockets();
    await serve(() => "no KVM", path);
    const monitor = await firecracker.connect(sockets, SHAPE);
    await expect(monitor.boot("")).rejects.toThrow(/refused PUT \/machine-config.*no KVM/);
  });

  test("does not follow a link that the VMM leaves in place of its socket", async () => {
    const { sockets, path } = openSockets();
    const elsewhere = join(directory(), "socket");
    const calls = await serve(() => undefined, elsewhere);
    symlinkSync(elsewhere, path);
    setTimeout(() => sockets.close(), 200);
    await expect((await firecracker.connect(sockets, SHAPE)).resume()).rejects.toThrow();
    expect(calls).toEqual([]);
  });

  test("gets the distribution's kernel as an ELF file", { timeout: 240_000 }, async () => {
    const kernel = await decompressKernel(readFileSync(join(await guestKernel(() => {}), "vmlinuz")));
    expect(kernel.toString("latin1", 0, 4)).toBe("\x7fELF");
  });

  test("is preferred only once a conformance pass has succeeded on it", async ({ skip }) => {
    skip(!mayOpenKvm(), "needs a /dev/kvm that this user may open");
    const bin = directory();
    symlinkSync("/bin/false", join(bin, "firecracker"));
    vi.stubEnv("PATH", `${bin}:${process.env.PATH}`).stubEnv("COFFERDAM_VM_CACHE", directory());
    onTestFinished(() => void vi.unstubAllEnvs());
    const first = () => usableVmms([])[0].driver.name;
    expect(first()).toBe("qemu");
    await expect(vetFirecracker(() => Promise.reject(new Error(`failed on ${first()}`)))).rejects.toThrow(
      "on firecracker",
    );
    expect(first()).toBe("qemu");
    expect(await vetFirecracker(async () => {})).toBe(true);
    expect(first()).toBe("firecracker");
  });
});
