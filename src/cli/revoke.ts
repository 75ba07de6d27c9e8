import { listRevocations, restoreAgent, revokeAgent, type Subject, undoCommand } from "../credentials/revocations.ts";
import { CofferdamError } from "../errors.ts";
import { printable } from "../text.ts";
import { toJson } from "./output.ts";

export interface RevokeOptions {
  agent?: string;
  tenant?: string;
  undo?: boolean;
  json?: boolean;
}

function describe({ agent, tenant }: Subject): string {
  return printable(tenant ? `${agent} of ${tenant}` : agent);
}

/** Cuts off an agent, or undoes that. Without an agent, it lists those that are cut off. */
export async function revoke({ agent, tenant, undo, json }: RevokeOptions): Promise<void> {
  if (agent === undefined) {
    if (undo || tenant !== undefined)
      throw new CofferdamError("credential", "no agent is named", { fix: "Add --agent NAME" });
    const revocations = listRevocations();
    const lines = revocations.map((revocation) => `${describe(revocation)}  since ${revocation.since}`);
    return console.log(json ? toJson(revocations) : lines.join("\n") || "No agent is revoked.");
  }
  const subject = { agent, tenant };
  if (undo) restoreAgent(subject);
  else revokeAgent(subject);
  // One revocation may be for every tenant and another for a single one, and each is undone by itself.
  const left = listRevocations().filter(
    (other) => other.agent === agent && (!tenant || (other.tenant ?? tenant) === tenant),
  );
  if (json) return console.log(toJson({ ...subject, revoked: left.length > 0 }));
  if (left.length === 0) return console.log(`The agent ${describe(subject)} may run again.`);
  for (const revocation of left) {
    const state = undo ? "is still revoked" : "is revoked: its runs end, and no new one starts";
    console.log(`The agent ${describe(revocation)} ${state}.\n  To undo: ${undoCommand(revocation)}`);
  }
}
