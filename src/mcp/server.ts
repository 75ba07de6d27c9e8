/** The MCP server of one session. No tool reaches `allow`, `approve`, `apply` or `resume`. */
import { McpServer } from "@modelcontextprotocol/server";
import manifest from "../../package.json" with { type: "json" };
import { formatRule } from "../policy/egress/index.ts";
import type { Policy } from "../policy/types.ts";
import { definer } from "./define.ts";
import { addFileTools } from "./file-tools.ts";
import { SERVER } from "./rules.ts";
import { addRunTools } from "./run-tools.ts";
import type { Session } from "./session.ts";

/** Of a request, in bytes. */
export const LARGEST_MESSAGE = 16 << 20;

function instructionsFor({ workspace, egress }: Policy): string {
  const allowed = egress.allow.slice(0, 50).map(formatRule).join(", ");
  return [
    `These tools work in a sandbox, on a private copy of ${workspace.path}. Other tools do not see its changes, and the`,
    "person's files change only when they apply them. When you are done, call diff and give them its command.",
    allowed ? `The network is closed but for: ${allowed}.` : "The network is closed.",
    "A result's notices say what was refused or waits for approval. You cannot change the policy or approve anything:",
    "ask the person for what the notice names, and do not look for a way around it.",
  ].join(" ");
}

export function createServer(session: Session): McpServer {
  const server = new McpServer(
    { name: SERVER, title: "Cofferdam", version: manifest.version },
    { instructions: instructionsFor(session.policy) },
  );
  const define = definer(server, session);
  addRunTools(define, session);
  addFileTools(define, session);
  return server;
}
