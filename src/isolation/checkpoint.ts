/** Saves a gVisor sandbox. native/snapshot/runsc.c is the other half, beside runsc. */
import { chmodSync, lstatSync, mkdirSync, readdirSync, renameSync } from "node:fs";
import { unlink } from "node:fs/promises";
import { join } from "node:path";
import { answerOf, holdGuest, unsavable } from "./answer.ts";
import type { Connections } from "./connections.ts";
import type { Launched } from "./launch.ts";

/** native/snapshot/snapshot.h has the same numbers. */
const [SAVED, NO_ROOM] = [0, 1];
const DEADLINE_MS = 300_000;
const RESETS_DEADLINE_MS = 5000;
/** native/snapshot/connections.c has the same number. */
const AT_ONCE = 256;

async function resetConnections(machine: Launched, recent: Connections): Promise<void> {
  const latest = Date.now() + DEADLINE_MS;
  let deadline = Date.now() + RESETS_DEADLINE_MS;
  for (;;) {
    const some = [...new Set([...(await holdGuest(machine)), ...recent.list()])].slice(0, AT_ONCE);
    if (some.length === 0) return;
    const insidePorts = Buffer.from(some.map((connection) => connection.slice(12)).join(""), "hex");
    await answerOf(machine, machine.channel.hold(insidePorts), DEADLINE_MS);
    for (const connection of some) {
      const port = Number.parseInt(connection.slice(8, 12), 16);
      if (Date.now() > deadline) throw unsavable(`a connection to port ${port} is open, or closed in the last minute`);
      const isGone = await machine.order("reset", connection);
      if (isGone && recent.forget(connection)) deadline = Math.min(Date.now() + RESETS_DEADLINE_MS, latest);
    }
  }
}

/** The engine is not trusted with more than plain files, and they are looked at once they are out of its reach. */
function collect(outbox: string, directory: string): void {
  mkdirSync(directory);
  chmodSync(directory, 0o755);
  for (const name of readdirSync(outbox)) {
    renameSync(join(outbox, name), join(directory, name));
    if (!lstatSync(join(directory, name)).isFile()) throw new Error("runsc wrote something that is not a file");
  }
}

async function save(machine: Launched, outbox: string, whileStopped?: () => Promise<void>): Promise<void> {
  const outcome = await answerOf(machine, machine.order("save"), DEADLINE_MS).catch((error) => {
    machine.stop();
    throw error;
  });
  if (outcome === NO_ROOM) throw Object.assign(new Error(`no space for its memory in ${outbox}`), { code: "ENOSPC" });
  if (outcome !== SAVED) {
    await holdGuest(machine);
    throw new Error("runsc could not write a checkpoint");
  }
  try {
    await whileStopped?.();
  } finally {
    await machine.order("goOn");
    await answerOf(machine, machine.channel.hold(), DEADLINE_MS);
  }
}

/** The guest is held already. `outbox` is where the engine writes. */
export async function checkpoint(
  machine: Launched,
  recent: Connections,
  outbox: string,
  directory: string,
  whileStopped?: () => Promise<void>,
): Promise<void> {
  try {
    await resetConnections(machine, recent);
    await save(machine, outbox, whileStopped);
    collect(outbox, directory);
  } finally {
    // Names alone are unlinked: the engine could swap a directory for a link under a recursive removal.
    await Promise.allSettled(readdirSync(outbox).map((name) => unlink(join(outbox, name))));
  }
}
