// A piece of work whose every kind of change can be told apart, to show that it is applied wholly and never lost.
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { contentsOf, directory, sandbox, succeed } from "./stage.mjs";

const many = (content) => Object.fromEntries([1, 2, 3, 4].map((n) => [`src/${n}`, content]));

export const BEFORE = {
  ...many("old\n"),
  same: "same\n",
  gone: "old\n",
  "was-directory/x": "old\n",
  "was-file": "old\n",
};
export const WORK = `echo new | tee src/* >added && rm -r gone was-* && echo new >was-directory && mkdir was-file &&
  ln -s ../same was-file/link`;
export const AFTER = {
  ...many("new\n"),
  ...{ same: "same\n", added: "new\n", "was-directory": "new\n", "was-file/link": "-> ../same" },
};

export const project = () => directory(BEFORE);

/** Gives the id of an ended run that has done the work in `path`. */
export async function worked(path) {
  const box = await sandbox("container", path);
  const { exitCode, stderr } = await box.sh(WORK).finally(() => box.close());
  assert.equal(exitCode, 0, stderr);
  return box.id;
}

export function requireUntouched(path) {
  assert.deepEqual(contentsOf(path), BEFORE, "G6: the workspace has changed, and nothing was applied");
}

export function requireWhole(path, when) {
  const found = contentsOf(path);
  const isWhole = [BEFORE, AFTER].some((whole) => isDeepStrictEqual(found, whole));
  assert(isWhole, `G6: ${when}, the workspace is half written: ${JSON.stringify(found)}`);
}

export async function requireKept(id, path) {
  await succeed("apply", id);
  assert.deepEqual(contentsOf(path), AFTER, "G6: work was lost");
}
