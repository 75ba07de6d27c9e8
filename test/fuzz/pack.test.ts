/** The commits of a push, in packs that git writes. */
import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { expect } from "vitest";
import { Ancestry } from "../../src/authorization/git/ancestry.ts";
import { directoryWith } from "../support/servers/program.ts";
import { chunking, damaged, fuzz, piecesOf, WHOLE } from "./support.ts";

/** Each commit's parents. */
const HISTORY = [[], [0], [1], [0], [2, 3], [4], [3], []];
const descends = (to, from) => HISTORY[to].some((parent) => parent === from || descends(parent, from));

function repository() {
  const cwd = directoryWith();
  const when = { GIT_AUTHOR_DATE: "2020-01-01T00:00Z", GIT_COMMITTER_DATE: "2020-01-01T00:00Z" };
  const env = { PATH: process.env.PATH, GIT_AUTHOR_NAME: "a", GIT_COMMITTER_NAME: "a", EMAIL: "a@a.test", ...when };
  const git = (args, input = "") => execFileSync("git", args, { cwd, env, input });
  git(["init", "-q", "--bare"]);
  const [tree, ids] = [`${git(["mktree"])}`.trim(), []];
  for (const parents of HISTORY) {
    // The messages are alike, so that git writes deltas, and name false parents.
    const message = `${ids.map((id) => `parent ${id}\n`).join("")}${"a long line\n".repeat(40)}`;
    ids.push(`${git(["commit-tree", ...parents.flatMap((at) => ["-p", ids[at]]), tree], message)}`.trim());
  }
  const kinds = [["--window=0"], [], ["--delta-base-offset"]];
  const packs = kinds.map((flags) =>
    git(["pack-objects", "-q", "--stdout", ...flags], `${[tree, ...ids].join("\n")}\n`),
  );
  expect(packs[0].length).toBeGreaterThan(packs[1].length);
  expect(packs[1].length).toBeGreaterThan(packs[2].length);
  return { ids, packs };
}

function isProven(update, pack, sizes) {
  const ancestry = new Ancestry([update]);
  let end = 0;
  for (const { length } of piecesOf(pack, sizes)) {
    end += length;
    if (ancestry.read(pack.subarray(0, end))) break;
  }
  return ancestry.unproven.size === 0;
}

const OPTIONS = { runs: 100, outcomes: ["fast-forward", "forced", "unreadable"] };

fuzz("git packs: no forced push passes for a fast-forward, and in a whole pack each is found", OPTIONS, () => {
  const { ids, packs } = repository();
  const commit = fc.nat(HISTORY.length - 1);
  return [
    fc.tuple(commit, commit).filter(([from, to]) => from !== to),
    damaged(fc.constantFrom(...packs)),
    chunking,
    ([from, to], pack, sizes) => {
      const update = { from: ids[from], to: ids[to], ref: "refs/heads/a" };
      const proven = isProven(update, pack, WHOLE);
      expect(isProven(update, pack, sizes)).toBe(proven);
      if (proven || packs.includes(pack)) expect(proven).toBe(descends(to, from));
      return proven ? "fast-forward" : descends(to, from) ? "unreadable" : "forced";
    },
  ];
});
