/** A sandbox that this process supervises. */
import { readEvents } from "../evidence/read.ts";
import { createProcess } from "../isolation/index.ts";
import type { Policy } from "../policy/types.ts";
import { Direct } from "./programs/direct.ts";
import { Files } from "./programs/files.ts";
import { reclaim } from "./runs/reclaim.ts";
import { findRun } from "./runs/runs.ts";
import { allOrNone, type Side } from "./side.ts";
import { Supervisor } from "./supervisor.ts";
import type { SandboxOptions, SnapshotOptions } from "./types.ts";

export const FOR_ONE_FORK: SnapshotOptions = { expires: "1h", transient: true };

async function fork(supervisor: Supervisor, count: number, filesOnly: boolean | undefined): Promise<Side[]> {
  const { policy, ...inherited } = supervisor.forFork();
  const from = await supervisor.snapshot({ filesOnly, ...FOR_ONE_FORK });
  try {
    return await allOrNone(count, () => startLocal(policy, { from, ...inherited }));
  } finally {
    await (await import("../state/snapshots/store.ts")).removeSnapshot(from.id);
  }
}

export async function startLocal(policy: Policy, options: SandboxOptions): Promise<Side> {
  const { kubernetes = process.env.COFFERDAM_KUBERNETES } = options;
  const remote = kubernetes
    ? (await import("./wiring/kubernetes.ts")).kubernetesBackend(kubernetes, policy, options)
    : undefined;
  const warnings = await reclaim(options.continue === undefined ? undefined : findRun(options.continue).id);
  const from = typeof options.from === "object" ? options.from.id : options.from;
  const restoration =
    from === undefined ? undefined : new (await import("./wiring/restore.ts")).Restoration(from, policy, options);
  const supervisor = new Supervisor(policy, options, warnings, restoration, remote);
  const { authorization, boundary, programs, workspace, machine, env } = await supervisor.start();
  const { id, backend, log, ended } = supervisor;
  const { approvals } = authorization;
  const helper = (args: string[]) => programs.helper(args);
  return {
    id,
    isolation: backend.tier,
    emulated: machine.emulated ?? false,
    capabilities: backend.capabilities,
    workspace: workspace.inside,
    ports: Object.fromEntries(supervisor.ports.map(({ host, sandbox }) => [sandbox, host])),
    files: new Files(helper, log.record),
    ended,
    get paused() {
      return supervisor.paused;
    },
    work: workspace,
    gate: {
      ...authorization,
      record: log.record,
      blame: programs.blame,
      direct: new Direct(
        supervisor,
        programs,
        machine,
        policy.image || remote || policy.env.PATH ? undefined : env.PATH,
      ),
      flush: () => boundary.flush(),
      isOver: () => supervisor.isOver,
      setTimeout: (ms) => supervisor.setTimeout(ms),
      begin: () => supervisor.begin(),
      watch(changed) {
        const stops = [log.listen({ event: changed }), approvals.listen("callback", () => void changed())];
        return () => {
          for (const stop of stops) stop();
        };
      },
    },
    spawn: (command, spawning) => createProcess((receive) => programs.open(command, spawning, receive)),
    allow: (rule) => supervisor.allow(rule),
    authorize: (call) => supervisor.authorize(call),
    step: async (step) => supervisor.step(step),
    approvals: () => approvals.list(),
    answer: async (reference, answer) => void approvals.answer(reference, answer, "library"),
    setPaused: (paused) => supervisor.setPaused(paused),
    snapshot: (saving) => supervisor.snapshot(saving),
    fork: (count, filesOnly) => fork(supervisor, count, filesOnly),
    events: () => [...readEvents(log.path)],
    close: () => supervisor.end("closed"),
  };
}
