/** Which requests belong to a named MCP server. Its whole host does, but for what the policy sets apart. */
import { methodsOf } from "../../policy/egress/match.ts";
import { pathMayMatch, pathSurelyMatches } from "../../policy/egress/path.ts";
import type { AuthorizationPort, HttpRequest } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";
import { type GateOptions, McpGate } from "./gate.ts";
import { HttpServerGate } from "./http.ts";

const ELSEWHERE =
  "this is on its host but is not its URL, and could get around its gate. What is not MCP goes under its otherPaths in the policy";

/** How a client finds where to log in. */
const isDiscovery = (request: HttpRequest) =>
  !request.hasBody && String(methodsOf(request)) === "GET" && pathSurelyMatches("/.well-known/**", request.path);

/** It is loaded only for a policy that names an MCP server. */
export function remoteMcpGates({
  policy,
  ...run
}: { policy: Policy } & Pick<GateOptions, "authorize" | "observe" | "record">) {
  const gates = Object.entries(policy.mcp).map(
    ([name, server]) => new HttpServerGate(server, new McpGate({ tenant: policy.tenant, server: name, ...run })),
  );
  // In this order, so that one server cannot claim another's URL.
  const ownerOf = (request: HttpRequest) =>
    gates.find((one) => one.isAtUrl(request)) ?? gates.find((one) => one.isAtEndpoint(request));
  const gateFor: AuthorizationPort["gateFor"] = (request) => {
    const { host, path } = request;
    const here = gates.filter(({ server }) => server.host === host);
    const [first] = here;
    if (!first) return undefined;
    const gate = ownerOf(request);
    if (gate) return (gated) => gate.admit(gated);
    // No pattern sets apart what a server could take for its own path, or for one below that.
    const near = here.find(({ server }) => pathMayMatch(server.path ? `${server.path}/**` : "/", path));
    const apart = here.some(({ server }) => server.otherPaths.some((pattern) => pathSurelyMatches(pattern, path)));
    if (isDiscovery(request) || (apart && !near)) return undefined;
    return async (gated) => (near ?? first).refuse(gated, 403, ELSEWHERE);
  };
  return { gateFor, carriedBy: (request: HttpRequest, body: Buffer) => ownerOf(request)?.questionIn(body) };
}
