/** What `diff` and `apply` share: the paths that a person types, and listing a run's work for them. */
import { relative, resolve } from "node:path";
import { isWithin } from "../paths.ts";
import type { Operator } from "../sandbox/control/operator.ts";
import { type Change, describeLeftOut } from "../state/workspace/index.ts";
import { printable, shellWord } from "../text.ts";
import { count, some } from "./output.ts";

const MOST_SHOWN = 10;
const LETTERS = { added: "A", modified: "M", deleted: "D" };

const originFor = (workspace: string) => (isWithin(process.cwd(), workspace) ? process.cwd() : workspace);

/** Typed paths start from the current directory, if that is in the workspace, and else from the workspace. */
export async function fromTyped(operator: Operator, reference: string, typed: string[]) {
  if (typed.length === 0) return { run: reference, paths: [] };
  const { run, workspace = "/" } = await operator.changes(reference);
  return { run, paths: typed.map((path) => relative(workspace, resolve(originFor(workspace), path)) || ".") };
}

function toTyped(workspace: string, path: string): string {
  return shellWord(relative(originFor(workspace), resolve(workspace, path)).replace(/^-/, "./-"));
}

export const someFiles = (names: string[]) => some(names, MOST_SHOWN);

/** One line for each change that `apply` takes. Of git's own data, only the refs tell a person anything. */
export function listChanges(changes: Change[]): string[] {
  const taken = changes.filter(({ leftOut }) => !leftOut);
  const listed = taken.filter(({ git, path }) => !git || (/\/(refs\/|HEAD$)/.test(path) && !path.includes("/logs/")));
  const lines = listed.map(
    ({ status, path, type }) => `${LETTERS[status]} ${printable(path)}${type === "directory" ? "/" : ""}`,
  );
  const rest = taken.length - listed.length;
  return rest > 0 ? [...lines, `+ ${count(rest, "file")} of git's own data`] : lines;
}

/** What `apply` leaves out and why, with the command that applies it where there is one. */
export function listLeftOut(changes: Change[], workspace: string, id: string): string[] {
  const reasons = new Set(changes.flatMap(({ leftOut }) => leftOut ?? []));
  return [...reasons].flatMap((reason) => {
    const group = changes.filter(({ leftOut }) => leftOut === reason);
    const names = [...new Set(group.map(({ path, under }) => (reason === "ignored" && under) || path))];
    const line = `Left out, as ${describeLeftOut(reason)}: ${someFiles(names)}`;
    if (reason !== "held" && reason !== "ignored") return [line];
    const typed = names.length > 3 ? "PATH..." : names.map((name) => toTyped(workspace, name)).join(" ");
    return [line, `  ${reason === "held" ? "Read it first. " : ""}To apply it: cofferdam apply ${id} ${typed}`];
  });
}
