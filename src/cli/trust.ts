import { basename, join, resolve } from "node:path";
import { CofferdamError } from "../errors.ts";
import { DISCOVERED, discover, POLICY_FILE, readPolicyFile, shownPath } from "../policy/source.ts";
import { distrust, grantsOf, recordTrust } from "../policy/trust.ts";
import { printable, shellWord } from "../text.ts";
import { toJson } from "./output.ts";

interface TrustOptions {
  workspace?: string;
  remove?: boolean;
  json?: boolean;
}

/** `cofferdam trust [FILE]`: lets `run` use the workspace's own policy, as it is now. */
export async function trust(file: string | undefined, { workspace = ".", remove, json }: TrustOptions): Promise<void> {
  const directory = resolve(workspace);
  const path = file === undefined ? (discover(directory) ?? join(directory, POLICY_FILE)) : resolve(file);
  const name = printable(shownPath(path));
  if (remove) {
    const said = distrust(path) ? `${name} is no longer trusted.` : `${name} was not trusted.`;
    return console.log(json ? toJson({ path, trusted: false }) : said);
  }

  const policyFile = await readPolicyFile(path, { found: true });
  if (!DISCOVERED.includes(basename(path))) {
    throw new CofferdamError("policy", `${name} is used only when you name it, which needs no trust`, {
      fix: `Rename it to ${POLICY_FILE}, or: cofferdam run --policy ${shellWord(shownPath(path))} -- COMMAND`,
    });
  }
  const grants = grantsOf(policyFile);
  recordTrust(policyFile);
  const lines = [
    `${name} is trusted until it changes. It grants:`,
    ...grants.map((line) => `  ${line}`),
    `To take that back: cofferdam trust --remove ${shellWord(shownPath(path))}`,
  ];
  console.log(json ? toJson({ path, trusted: true, grants }) : lines.join("\n"));
}
