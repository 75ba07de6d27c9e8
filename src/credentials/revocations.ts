/** An agent is revoked while its file exists, so a live run pays one `stat` to know and a damaged file still counts. */
import { rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError, messageOf } from "../errors.ts";
import { stateDirectory } from "../paths.ts";
import { shellWord } from "../text.ts";
import { jsonFilesIn, writePrivateJson } from "./private-file.ts";

const NAME = /^[A-Za-z0-9][\w.-]{0,62}$/;

/** An agent in one tenant, or without `tenant`, in all. */
export interface Subject {
  agent: string;
  tenant?: string;
}

export interface Revocation extends Subject {
  since: string;
}

function directory(): string {
  return join(stateDirectory(), "revoked");
}

function pathOf({ agent, tenant = "" }: Subject): string {
  return join(directory(), `${encodeURIComponent(agent)}@${encodeURIComponent(tenant)}.json`);
}

function exists(path: string): boolean {
  try {
    return statSync(path, { throwIfNoEntry: false }) !== undefined;
  } catch (cause) {
    throw new CofferdamError("credential", `cannot tell whether the agent is revoked: ${messageOf(cause)}`, {
      fix: `Make ${directory()} a directory that you can read`,
      cause,
    });
  }
}

/** A function that gives the revocation that covers this agent, if there is one by then. */
export function watchRevocation({ agent, tenant }: Subject): () => Subject | undefined {
  const candidates = [{ agent }, { agent, tenant }].map((subject) => ({ subject, path: pathOf(subject) }));
  return () => candidates.find(({ path }) => exists(path))?.subject;
}

export function undoCommand({ agent, tenant }: Subject): string {
  return `cofferdam revoke --agent ${shellWord(agent)}${tenant ? ` --tenant ${shellWord(tenant)}` : ""} --undo`;
}

/** Cuts off the agent's live and future runs. */
export function revokeAgent(subject: Subject): void {
  const invalid = [subject.agent, subject.tenant].find((name) => name !== undefined && !NAME.test(name));
  if (invalid !== undefined) {
    throw new CofferdamError("credential", `${shellWord(invalid)} is no valid name, so no run has it`, {
      fix: "Give one name, as cofferdam ps shows it",
    });
  }
  if (!exists(pathOf(subject))) writePrivateJson(pathOf(subject), { version: 1 });
}

/** Undoes exactly this revocation. Runs that it ended stay ended. */
export function restoreAgent(subject: Subject): void {
  if (exists(pathOf(subject))) {
    rmSync(pathOf(subject));
    return;
  }
  const others = listRevocations().filter(({ agent }) => agent === subject.agent);
  throw new CofferdamError("credential", `there is no such revocation of ${shellWord(subject.agent)}`, {
    fix: others.length > 0 ? others.map(undoCommand) : "To list them: cofferdam revoke",
  });
}

export function listRevocations(): Revocation[] {
  return jsonFilesIn(directory()).map((name) => {
    const [agent = "", tenant] = name.slice(0, -".json".length).split("@").map(decodeURIComponent);
    return { agent, ...(tenant && { tenant }), since: statSync(join(directory(), name)).mtime.toISOString() };
  });
}
