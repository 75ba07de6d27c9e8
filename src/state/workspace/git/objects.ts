/** Reads a host repository's objects through an empty repository of our own, so that no setting, ref or hook is read. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fields } from "../../../bytes.ts";
import { commonOf, hashOf } from "./layout.ts";
import { git } from "./program.ts";

export class ObjectStore {
  readonly #options: { workspace: string; env: NodeJS.ProcessEnv };

  constructor(directory: string, workspace: string, gitDirectory: string) {
    const hash = hashOf(gitDirectory);
    const empty = join(directory, `git-${hash}`);
    mkdirSync(join(empty, "refs"), { recursive: true });
    writeFileSync(join(empty, "HEAD"), "ref: refs/heads/none\n");
    writeFileSync(join(empty, "config"), `[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = ${hash}\n`);
    const env = {
      GIT_DIR: empty,
      GIT_OBJECT_DIRECTORY: join(commonOf(gitDirectory), "objects"),
      GIT_SHALLOW_FILE: join(commonOf(gitDirectory), "shallow"),
      GIT_CONFIG_NOSYSTEM: "1",
    };
    this.#options = { workspace, env };
  }

  blob(id: string): Promise<Buffer | undefined> {
    return git(["cat-file", "blob", id], this.#options);
  }

  /** The files that each commit changes, for commits that `tips` reach and `known` do not. Undefined if git fails. */
  async touched(tips: string[], known: string[]): Promise<Map<string, string[]> | undefined> {
    const input = [...tips, ...known.map((id) => `^${id}`), ""].join("\n");
    const commits = await git(["rev-list", "--ignore-missing", "--stdin"], { ...this.#options, input });
    const args = ["diff-tree", "--stdin", "-r", "-c", "--root", "--raw", "--no-renames", "-z"];
    const listing = commits && (await git(args, { ...this.#options, input: commits.toString() }));
    if (!listing) return undefined;
    const touched = new Map<string, string[]>();
    let paths: string[] = [];
    const records = fields(listing).values();
    for (const record of records) {
      if (record.startsWith(":")) {
        paths.push(records.next().value ?? "");
      } else {
        paths = [];
        touched.set(record, paths);
      }
    }
    return touched;
  }
}
