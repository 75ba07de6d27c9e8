import { Sandbox } from "@e2b/code-interpreter";
import { serve } from "../harness.ts";

export async function serveInterpreter(config = {}) {
  const server = await serve(config);
  Object.assign(process.env, server.env);
  const create = (template = undefined, envs = {}) => Sandbox.create({ template, envs });
  /** The library's view of a hosted sandbox. */
  const boxOf = async ({ sandboxId }) => server.fleet.peek(await server.fleet.get(server.caller(), sandboxId));
  return { ...server, create, boxOf };
}

export const stdout = ({ logs }) => logs.stdout.join("");
export const stderr = ({ logs }) => logs.stderr.join("");

/** Starts a cell, and waits for its first output. */
export async function started(sandbox, code, options = {}) {
  let execution;
  await new Promise((onStdout, reject) => {
    execution = sandbox.runCode(code, { ...options, onStdout });
    execution.then((ended) => reject(new Error(`it printed nothing: ${JSON.stringify(ended)}`)), reject);
  });
  return { execution };
}

/** Leaves a cell as soon as it has printed something, as a client that has timed out does. */
export async function abandon(server, sandbox, code, body = {}) {
  const leave = new AbortController();
  const response = await fetch(`${server.url}/execute`, {
    method: "POST",
    headers: { ...headersOf(sandbox), "x-access-token": sandbox.envdAccessToken },
    body: JSON.stringify({ code, ...body }),
    signal: leave.signal,
  });
  let seen = "";
  for await (const piece of response.body) {
    seen += Buffer.from(piece);
    if (seen.includes('"stdout"')) break;
  }
  leave.abort();
}

/** As the package sends them with a call about contexts. */
export const headersOf = ({ sandboxId, trafficAccessToken }) => ({
  "e2b-sandbox-id": sandboxId,
  "e2b-sandbox-port": "49999",
  "e2b-traffic-access-token": trafficAccessToken,
});
