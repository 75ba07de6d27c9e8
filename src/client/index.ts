/** `Sandbox.create({ server })`. It is loaded only then. */
import { Readable } from "node:stream";
import { CofferdamError } from "../errors.ts";
import { isWithin } from "../paths.ts";
import { locateInObject, revealedBelow, toLayer } from "../policy/layer.ts";
import type { RemotePolicy, Server, Side } from "../sandbox/side.ts";
import type { SandboxOptions } from "../sandbox/types.ts";
import type { Snapshot } from "../state/snapshots/store.ts";
import type { Workspace } from "../state/workspace/index.ts";
import { realOf } from "../state/workspace/start/places.ts";
import { readState } from "../state/workspace/state.ts";
import { printable, shellWord } from "../text.ts";
import { Connection } from "./connection.ts";
import { Mirror } from "./mirror.ts";
import { sendWorkspace } from "./send.ts";
import { type Attending, attend } from "./side.ts";
import type { Takes } from "./wire/routes.ts";

/** As for a run here. */
const USUAL_DISK = 10 * 1024 ** 3;

export interface RemoteOptions extends SandboxOptions, Pick<Attending, "forgetful"> {
  /** The policy's file, which `apply` holds back. */
  source?: string;
}

type RunThere = { connection: Connection; id: string };

/** The user's name and line endings, without which commits inside would fail or differ. */
function gitVariables({ setup }: Workspace): Record<string, string> {
  const config = `${setup.files["/etc/gitconfig"] ?? ""}`;
  const settings = [...config.matchAll(/^\[(\w+)\]\n\t(\w+) = "(.*)"$/gm)];
  const variables = settings.flatMap(([, section, name, value = ""], n) => [
    [`GIT_CONFIG_KEY_${n}`, `${section}.${name}`],
    [`GIT_CONFIG_VALUE_${n}`, value.replace(/\\(.)/g, (_, escaped) => (escaped === "n" ? "\n" : escaped))],
  ]);
  return settings.length > 0 ? { GIT_CONFIG_COUNT: `${settings.length}`, ...Object.fromEntries(variables) } : {};
}

async function findSnapshot(connection: Connection, prefix: string): Promise<Snapshot | undefined> {
  const [found, other] = (await connection.call("snapshots", {})).filter(({ id }) => prefix && id.startsWith(prefix));
  return other ? undefined : found;
}

/** What the run or snapshot that this one goes on from has left here. */
async function earlierMirror(connection: Connection, options: SandboxOptions) {
  const from = typeof options.from === "object" ? options.from.id : options.from;
  if (from !== undefined && options.continue !== undefined) {
    throw new CofferdamError("snapshot", "a run cannot start from a snapshot and continue another", {
      fix: "Choose one.",
    });
  }
  if (from !== undefined) {
    const found = await findSnapshot(connection, from);
    const mirror = found && Mirror.find(connection, found.id);
    if (mirror) return { mirror, origin: { from: found.id, filesOnly: options.filesOnly } };
    const problem = found ? "its workspace was not sent from here" : "there is no such snapshot, or it has expired";
    throw new CofferdamError("snapshot", `cannot start from snapshot ${shellWord(from)}: ${problem}`, {
      fix: "Name one that was taken through this state directory.",
    });
  }
  if (options.continue === undefined) return undefined;
  const { id, status } = await connection.call("run", {}, { id: options.continue });
  if (status === "live" || status === "paused") {
    throw new CofferdamError("run", `run ${id} is still live`, { fix: `End it first: cofferdam kill ${id}` });
  }
  await Mirror.find(connection, id)?.changes();
  const mirror = Mirror.find(connection, id);
  if (mirror) return { mirror, origin: { continue: id } };
  if (status === "ended" || (await connection.call("run", {}, { id })).status === "ended") return undefined;
  throw new CofferdamError("workspace", `cannot continue run ${id}: its workspace was not sent from here`);
}

export async function startRemote(given: RemotePolicy, options: RemoteOptions): Promise<Side> {
  const { server, workspace: place, ...asked } = given;
  const connection = new Connection(server);
  if (asked.credentials !== undefined && !Array.isArray(asked.credentials)) {
    throw new CofferdamError("policy", "policy.credentials: on a server, only its operator can bind a credential", {
      fix: 'Ask for one by its name there: credentials: ["API_KEY"], or --credential API_KEY',
    });
  }
  const { settings } = toLayer({ workspace: place, limits: asked.limits }, process.cwd(), locateInObject);
  const earlier = await earlierMirror(connection, options);
  const named = settings.workspace?.path;
  const path = earlier?.mirror.workspace.path ?? realOf(named ?? process.cwd());
  if (named !== undefined && realOf(named) !== path) {
    throw new CofferdamError(earlier?.origin.from ? "snapshot" : "workspace", `its workspace is ${printable(path)}`, {
      fix: `Pass --workspace ${shellWord(path)}`,
    });
  }
  const reveal = revealedBelow(named ?? path, settings.workspace?.reveal, locateInObject, ["workspace", "reveal"]);
  // What is to stay hidden is never sent, so the server may show all that it gets.
  const policy = { ...asked, workspace: { path, reveal: reveal.length > 0 ? ["**"] : undefined } };
  // Before any file is read or sent.
  await connection.call("check", { policy });

  const protect = options.source ? [options.source] : [];
  const layout = { path, reveal, hide: [], protect };
  const mirror = await (earlier?.mirror.copy() ??
    Mirror.create(connection, layout, settings.limits?.disk ?? USUAL_DISK));
  const { workspace, directory } = mirror;
  const [root] = workspace.roots;
  const { roots, repository } = readState(directory);
  const outside = roots[1]?.path ?? (repository && !isWithin(repository.common, path) ? repository.common : undefined);
  const notes = outside ? [`git may not work inside: ${printable(outside)} is not sent to a server`] : workspace.notes;
  const { trigger, traceparent, interactive } = options;
  const env = { ...gitVariables(workspace), ...asked.env };
  const request = { policy: { ...policy, env }, trigger, traceparent, interactive, attended: true, ...earlier?.origin };
  const frames =
    root && Readable.from(sendWorkspace(request, path, `${root.lower[0]}`, directory), { objectMode: false });
  const started = await connection.call("create", request, { frames }).catch(async (error) => {
    frames?.destroy();
    await mirror.forget();
    throw error;
  });
  mirror.assign(started.id);
  // The new run has taken that work over.
  if (earlier?.origin.continue) await earlier.mirror.forget();
  return attend(connection, started, mirror, { ...options, notes });
}

/** A copy of a live run, which need not be this process's. */
export async function forkRemote({ connection, id }: RunThere, options: RemoteOptions): Promise<Side> {
  const mirror = Mirror.find(connection, id);
  if (!mirror) {
    throw new CofferdamError(
      "workspace",
      `cannot fork run ${id}: it has ended, or its workspace was not sent from here`,
    );
  }
  const [started] = await connection.call("fork", { filesOnly: options.filesOnly, attended: true }, { id });
  if (!started) throw new CofferdamError("run", `${connection.url} started no fork`);
  return attend(connection, started, await mirror.copy(), options);
}

export function listSnapshots(server: Server): Promise<Snapshot[]> {
  return new Connection(server).call("snapshots", {});
}

/** It can be started from wherever the run's workspace was sent from. */
export async function takeSnapshot({ connection, id }: RunThere, how: Takes<"snapshot">) {
  const snapshot = await connection.call("snapshot", how, { id });
  (await Mirror.find(connection, id)?.copy())?.assign(snapshot.id, snapshot.expires);
  return snapshot;
}

/** Gives its whole id. */
export async function removeSnapshot(server: Server, reference: string): Promise<string> {
  const connection = new Connection(server);
  const id = (await findSnapshot(connection, reference))?.id ?? reference;
  await connection.call("removeSnapshot", {}, { id });
  await Mirror.find(connection, id)?.forget();
  return id;
}
