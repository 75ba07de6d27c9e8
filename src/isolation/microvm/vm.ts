/** One VM under the helper: started, saved, and stopped if it does not answer in time. */
import { unlink } from "node:fs/promises";
import { join } from "node:path";
import { CofferdamError, messageOf } from "../../errors.ts";
import type { Cgroups } from "../../policy/ports.ts";
import { printable } from "../../text.ts";
import type { Machine, MachineSpec } from "../backend.ts";
import { singleId } from "../ids.ts";
import { launch, type Step } from "../launch.ts";
import { cacheDirectory } from "./cache.ts";
import { Control } from "./control.ts";
import { vmmSteps } from "./plan.ts";
import { collect, PARTS } from "./saved.ts";
import { Sockets } from "./sockets.ts";
import { INSIDE, labelOf, MIB, type Monitor, type Shape, type Vmm } from "./vmm.ts";

/** What the VMM and the file server may use beside the guest's RAM. */
const HOST_MIB = 384;
const HOST_TASKS = 128;
const SAVE_DEADLINE_MS = 300_000;

/** The guest did not come up, though the helper did. */
export class GuestFailure extends CofferdamError {
  constructor(vmm: Vmm, cause: string) {
    super("isolation", `the microVM (${labelOf(vmm)}) did not start: ${cause}`, {
      fix: `Try again. To assemble its guest afresh, remove ${cacheDirectory()}`,
    });
  }
}

export interface VmPlan {
  vmm: Vmm;
  shape: Shape;
  /** A saved VM's directory, or what to boot. */
  from: string | { kernel: string; initramfs: string; memory: string; commandLine: string };
  /** Whether the guest's packets go anywhere. */
  linked: boolean;
  deadline: number;
  /** `extra` goes into the tree. */
  tree(extra: Step[], cgroups: Cgroups): Step[];
  /** Runs once the guest is awake, within the deadline. */
  settle?(control: Control, monitor: Monitor): Promise<void>;
}

function engineSteps({ vmm, shape, from }: VmPlan, sockets: Sockets): Step[] {
  const boots = typeof from !== "string";
  const files = boots
    ? (["kernel", "initramfs", "memory"] as const).map((part) => [INSIDE[part], from[part]])
    : PARTS.map((part) => [INSIDE[part], join(from, part)]);
  return [
    ...files.map((paths) => ["bind", ...paths, "ro"]),
    ["bind", INSIDE.sockets, sockets.directory, "rw"],
    // A mount point cannot be swapped for a link.
    ["bind", INSIDE.saved, join(sockets.directory, "saved"), "rw"],
    ...(boots ? [] : [["vm-files", INSIDE.files]]),
    ...(vmm.driver.mapsMemory ? [["vm-memory", INSIDE.memory]] : []),
    ["vm", vmm.program, ...vmm.driver.arguments(vmm, shape, boots ? from.commandLine : undefined)],
  ];
}

async function within<T>(milliseconds: number, work: Promise<T>, ended: Promise<never>): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error(`it gave no answer within ${milliseconds / 1000} s`)), milliseconds);
  });
  return Promise.race([work, ended, late]).finally(() => clearTimeout(timer));
}

export async function startVm(
  spec: MachineSpec,
  plan: VmPlan,
): Promise<Machine & Required<Pick<Machine, "checkpoint">>> {
  const { vmm, shape, from } = plan;
  const namespaces = [...singleId(spec.policy), [plan.linked ? "bare-link" : "no-link"]];
  const sockets = new Sockets(spec.scratch);
  let reached = false;
  const connected = Promise.all([
    sockets.accept("control").then((socket) => {
      reached = true;
      return new Control(socket, spec.on);
    }),
    vmm.driver.connect(sockets, shape),
  ]);
  const memory = (shape.memoryMib + HOST_MIB) * MIB;
  const cgroups = {
    wrapper: spec.cgroups.wrapper,
    create: (tasks: number, scoped?: number) => spec.cgroups.create(tasks, scoped, memory),
  };
  const launching = launch(
    { ...spec, cgroups, limits: { ...spec.limits, memory } },
    {
      tasks: HOST_TASKS,
      pids: () => "cgroup",
      namespaces,
      steps: (made) => plan.tree([...vmmSteps(vmm, spec), ...engineSteps(plan, sockets)], made),
    },
  );
  const ended = launching
    .then(({ stopped }) => stopped)
    .then((said) => Promise.reject<never>(new Error(said || "it ended")));
  ended.catch(() => sockets.close());

  async function bringUp() {
    const [control, monitor] = await connected;
    await (typeof from === "string" ? monitor.restore(from) : monitor.boot(from.commandLine));
    await control.order("wake");
    await plan.settle?.(control, monitor);
    return { control, monitor, machine: await launching };
  }
  const { control, monitor, machine } = await within(plan.deadline, bringUp(), ended).catch(async (error) => {
    sockets.close();
    const said = await ended.catch((cause) => cause);
    await launching.then(({ gone }) => gone).catch(() => {});
    if (!reached || (error !== said && error instanceof CofferdamError)) throw error;
    // The last line of the helper's own error is advice that does not fit here.
    const printed = said instanceof CofferdamError ? said.message.split("\n  ").slice(0, -1) : [];
    throw new GuestFailure(vmm, [...(error === said ? [] : [messageOf(error)]), ...printed].join("\n  ") || "it ended");
  });

  async function save(directory: string, whileStopped?: () => Promise<void>): Promise<void> {
    const parts = join(sockets.directory, "saved");
    const step = (work: Promise<void>) =>
      within(SAVE_DEADLINE_MS, work, ended).catch((cause) => {
        throw new CofferdamError("isolation", `cannot save the microVM: ${printable(messageOf(cause))}`, { cause });
      });
    // A guest that will not stop, or go on, is of no more use.
    const orStop = (error: unknown) => {
      machine.stop();
      throw error;
    };
    await step(control.order("freeze")).catch(orStop);
    try {
      await step(monitor.save().then(() => control.save()));
      collect(parts, directory, vmm, shape);
      await whileStopped?.();
    } finally {
      await step(monitor.resume().then(() => control.order("wake"))).catch(orStop);
      // Names alone are unlinked: the VMM could swap a directory for a link under a recursive removal.
      for (const part of PARTS) await unlink(join(parts, part)).catch(() => {});
    }
  }
  let saving = Promise.resolve();
  return {
    ...machine,
    enforcers: { ...machine.enforcers, memory: "cgroup" },
    emulated: !vmm.kvm,
    checkpoint(directory: string, whileStopped?: () => Promise<void>) {
      const turn = saving.then(() => save(directory, whileStopped));
      saving = turn.catch(() => {});
      return turn;
    },
  };
}
