/** The only place where the four layers are wired together. */
import { mkdirSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { Broker } from "../../credentials/index.ts";
import { Gateway } from "../../egress/index.ts";
import { CofferdamError } from "../../errors.ts";
import type { EventInput, Recorder } from "../../evidence/events.ts";
import type { EventLog } from "../../evidence/log.ts";
import { WORKLOAD_ID } from "../../isolation/ids.ts";
import { type Backend, type Machine, type MachineEvents, requireFitStorage } from "../../isolation/index.ts";
import { requireApart } from "../../policy/domains.ts";
import { hostFilesOf } from "../../policy/host-files.ts";
import type { Policy } from "../../policy/types.ts";
import { removeCgroups, type SandboxCgroups } from "../../state/limits/cgroups.ts";
import { removeTree, Workspace, type WorkspaceSummary } from "../../state/workspace/index.ts";
import type { Containment, Levers } from "../containment/containment.ts";
import { Boundary } from "../recording/boundary.ts";
import { attemptAll } from "../runs/reclaim.ts";
import { runDirectory, scratchOf, workspaceOf } from "../runs/runs.ts";
import { type Authorization, createAuthorization } from "./authorization.ts";
import { databasePort } from "./databases.ts";
import type { RemoteBackend } from "./kubernetes.ts";
import { Network } from "./network.ts";
import type { Restoration } from "./restore.ts";
import { composeView } from "./view.ts";

export interface LayerOptions extends Pick<MachineEvents, "limit" | "violation"> {
  id: string;
  policy: Policy;
  backend: Backend | RemoteBackend;
  cgroups: SandboxCgroups;
  command?: string[];
  inside?: string;
  client?: string;
  /** The workspace state of the run that this one continues. */
  from?: string;
  /** That run itself. */
  continues?: string;
  restoration?: Restoration;
  containment: Containment;
  record: Recorder;
  log: EventLog;
  /** Records what has happened already, and so never throws. */
  note(event: EventInput): void;
  revoked(): void;
  progress?(text: string): void;
  beforeCleanUp?(scratch: string): Promise<void>;
}

/** The layers, once all are in place. */
export interface Assembly {
  authorization: Authorization;
  boundary: Boundary;
  gateway: Gateway;
  workspace: Workspace;
  machine: Machine;
  env: Record<string, string>;
  hidden: string[];
  /** The id of the image that it runs on. */
  image?: string;
  /** Throws if one of the texts holds a real credential. */
  refuseSecrets(texts: readonly string[]): void;
}

function secretGuard(broker: Broker): Assembly["refuseSecrets"] {
  return (texts) => {
    const name = broker.findIn(texts.join("\0"));
    if (name === undefined) return;
    throw new CofferdamError("credential", `the command or its environment holds the real value of ${name}`, {
      fix: `Let the sandbox expand its placeholder, in single quotes: sh -c '... $${name} ...'`,
    });
  };
}

/** It keeps each part as soon as that exists, so that a start that fails halfway is taken down like any other run. */
export class Layers {
  readonly #options: LayerOptions;
  readonly #directory: string;
  #authorization: Authorization | undefined;
  #broker: Broker | undefined;
  #boundary: Boundary | undefined;
  #network: Network | undefined;
  #workspace: Workspace | undefined;
  #machine: Machine | undefined;

  constructor(options: LayerOptions) {
    this.#options = options;
    this.#directory = runDirectory(options.id);
  }

  /** `guarded` are further secrets that must stay outside. */
  async assemble(guarded: Parameters<Broker["guard"]>[] = []): Promise<Assembly> {
    const { id, policy, backend, cgroups, command = [], from, record, note, revoked, limit, violation } = this.#options;
    const { progress = () => {}, restoration, containment } = this.#options;
    const { tenant, agent, task } = policy;
    await requireFitStorage(this.#directory);
    const { continues, client } = this.#options;
    const marks = continues === undefined ? restoration?.marks : (await import("../runs/marks.ts")).marksOf(continues);
    const mask = (text: string) => this.#broker?.mask(text) ?? text;
    const shared =
      policy.home || client ? (await import("../runs/shared-marks.ts")).sharedMarks(policy, client) : undefined;
    const authorization = await createAuthorization(id, policy, record, mask, marks, shared);
    this.#authorization = authorization;
    const broker = await Broker.create({
      policy: policy.credentials,
      identity: { run: id, tenant, agent, task },
      runDirectory: this.#directory,
      record,
      onRevoked: revoked,
      pushes: authorization.pushes,
      databases: databasePort({
        ...{ authorize: authorization.authorize, record, watch: containment.watch, pin: policy.egress.pin },
        certificate: (host): { cert: string; key: string } => gateway.certificate(host),
      }),
    });
    this.#broker = broker;
    for (const secret of guarded) broker.guard(...secret);
    containment.requireAlive();
    const { webhook, hook } = policy.approvals;
    if (webhook)
      await (await import("./approval-webhook.ts")).connectWebhook(webhook, { ...authorization, broker, record });
    const refuseSecrets = secretGuard(broker);
    refuseSecrets([...command, ...Object.values(policy.env)]);

    const causes = hook ? new (await import("../hook/causes.ts")).HookCauses(this.#options.log) : undefined;
    const gateway = await Gateway.create({
      policy: policy.egress,
      runId: id,
      record,
      credentials: broker,
      authorization,
      watch: containment.watch,
      ...(causes &&
        (await import("../../authorization/hook/inside.ts")).withHook(policy.egress, authorization, {
          record,
          causes,
        })),
    });
    const boundary = new Boundary({
      ...backend,
      record: causes?.attributing(record) ?? record,
      limit,
      findSecret: (text) => broker.findIn(text),
    });
    this.#boundary = boundary;
    this.#network = new Network(gateway, note, boundary);
    requireApart(policy, { registries: gateway.registries });

    gateway.names.inherit(restoration?.names ?? []);

    const scratch = scratchOf(this.#directory);
    mkdirSync(scratch, 0o700);
    const remote = "hostPaths" in backend;
    const secrets = [...broker.hostPaths, ...gateway.hostPaths, ...(remote ? backend.hostPaths : [])];
    // The CA is made while other processes look through the workspace. A failure comes again below, where it is used.
    void attemptAll([() => setImmediate().then(() => gateway.setup)]);
    const workspace = await Workspace.create({
      ...policy.workspace,
      inside: this.#options.inside,
      hide: secrets,
      owner: backend.tier === "container" && !remote ? (policy.root ? 0 : WORKLOAD_ID) : undefined,
      protect: [policy.source ?? [], hostFilesOf(policy), remote ? backend.settingsFiles : []].flat(),
      directory: workspaceOf(this.#directory),
      from: (await restoration?.unpack(scratch)) ?? from,
      exactly: restoration?.memory,
    });
    this.#workspace = workspace;

    const sources = { id, policy, workspace, scratch, secrets, gateway: gateway.setup, credentials: broker.setup };
    const { view, env, hidden, image } = await composeView({ ...sources, remote, progress, command: command[0] });
    containment.layDecoys({ view, env, scratch, earlier: restoration?.decoys ?? [] });
    const restore = await restoration?.admit(workspace.roots, image?.id);
    containment.requireAlive();
    const on = { ...this.#network, limit: boundary.limit, violation };
    const spec = { ...view, scratch, policy, command, restore, progress, limits: policy.limits, cgroups, on };
    try {
      const recording = boundary.recording(view, workspace.inside, hidden);
      this.#machine = boundary.attend(await backend.start({ ...spec, recording }, { id, gateway, workspace }));
    } catch (error) {
      throw restoration?.explain(error) ?? error;
    }
    await workspace.watch();
    return {
      authorization,
      boundary,
      gateway,
      workspace,
      machine: this.#machine,
      env: { ...this.#machine.env, ...env },
      hidden,
      image: image?.id,
      refuseSecrets,
    };
  }

  isRevoked(): boolean {
    return this.#broker?.hasEnded() ?? false;
  }

  readonly levers: Levers = {
    cut: () => {
      this.#network?.cut();
      this.#authorization?.approvals.close();
    },
    freeze: () => this.#machine?.pause(),
    revoke: () => this.#broker?.close(),
  };

  /** Egress and credentials are cut at once. `stopped` is called when nothing runs inside any more. */
  async dismantle(stopped: () => void): Promise<WorkspaceSummary & { problems: string[] }> {
    const machine = this.#machine;
    let summary: WorkspaceSummary | undefined;
    machine?.stop();
    this.#authorization?.approvals.close();
    const finishing = (async () => {
      await machine?.stopped;
      this.#boundary?.close();
      stopped();
      summary = await this.#workspace?.finish();
    })();
    const problems = await attemptAll([
      () => this.#broker?.close(),
      () => this.#network?.close(),
      () => finishing,
      async () => {
        const scratch = scratchOf(this.#directory);
        await machine?.stopped;
        // A restored run that never started keeps no work, which it tells by its source still being here.
        if (this.#options.restoration) await Promise.allSettled([finishing]);
        try {
          await this.#options.beforeCleanUp?.(scratch);
        } finally {
          await removeTree(scratch);
        }
      },
      async () => {
        await machine?.stopped;
        await removeCgroups(this.#options.cgroups.directories).finally(() => machine?.gone);
      },
    ]);
    return { changes: [], ...summary, problems };
  }
}
