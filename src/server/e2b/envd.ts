/** What E2B serves from inside a sandbox. Here it is outside, where the workload can neither call it nor read its token. */

import { createHash, timingSafeEqual } from "node:crypto";
import type { Context } from "hono";
import { hold, PER_STREAM } from "../allowance.ts";
import type { Env, Services } from "../app.ts";
import { ServerError } from "../errors.ts";
import type { Caller } from "../http/auth.ts";
import { processService } from "./commands/index.ts";
import { filesystemService } from "./files/index.ts";
import { download, upload } from "./files/transfer.ts";
import { type Call, type Method, timeoutOf } from "./rpc.ts";
import { enter } from "./target.ts";
import { requireUser, userIn } from "./users.ts";

/** The newest that the package gates a feature on. */
export const ENVD_VERSION = "0.6.4";

export const METHODS = new Map<string, Method>([
  ...Object.entries(processService).map(([name, method]) => [`/process.Process/${name}`, method] as const),
  ...Object.entries(filesystemService).map(([name, method]) => [`/filesystem.Filesystem/${name}`, method] as const),
]);

const digest = (text: string) => createHash("sha256").update(text).digest();

/** A signed URL does not name its sandbox, so the signature is tried with each one's token. */
async function bySignature(c: Context<Env>, { auth, database }: Services, operation: string) {
  const { path = "", username = "", signature = "", signature_expiration: expires } = c.req.query();
  // With a colon in either, one text could be signed for a different request.
  if (username.includes(":") || !/^\d{1,15}$/.test(expires ?? "0")) throw new ServerError(400, "the URL is malformed");
  const given = digest(signature);
  // A paused one may resume for it.
  const all = database.selectFrom("sandboxes").select(["id", "tenant"]).where("state", "in", ["running", "paused"]);
  const found = await auth.byProof(
    c,
    () => all.execute(),
    (token) => {
      const signed = [path, operation, username, token, ...(expires ? [expires] : [])].join(":");
      return timingSafeEqual(given, digest(`v1_${digest(signed).toString("base64").replace(/=+$/, "")}`));
    },
  );
  if (expires && Number(expires) < Date.now() / 1000) throw new ServerError(401, "the signature has expired");
  return found;
}

async function callOf(services: Services, caller: Caller, id: string, user: string | undefined): Promise<Call> {
  const entered = await enter(services, caller, id);
  requireUser(entered.box, user);
  const { signal, memory, share } = caller;
  return { ...entered, signal, memory, share };
}

/** Without `id`, only a signed URL gets in. */
export async function serveEnvd(c: Context<Env>, services: Services, id = ""): Promise<Response> {
  const { method, path } = c.req;
  const token = c.req.header("x-access-token");
  const byToken = () => services.auth.byToken(c, id, "access", token);
  const rpc = method === "POST" && METHODS.get(path);
  if (rpc) {
    return rpc(c, async () => {
      const call = await callOf(services, await byToken(), id, userIn(c.req.header("authorization")));
      return { ...call, timeout: timeoutOf(c) };
    });
  }
  if (path === "/files" && ["GET", "HEAD", "POST"].includes(method)) {
    const { caller, sandbox } =
      token === undefined && c.req.query("signature") !== undefined
        ? await bySignature(c, services, method === "POST" ? "write" : "read")
        : { caller: await byToken(), sandbox: id };
    const call = await callOf(services, caller, sandbox, c.req.query("username"));
    hold(call.memory, PER_STREAM);
    return method === "POST" ? upload(c, call) : download(c, call);
  }
  const caller = await byToken();
  if (path !== "/health") throw new ServerError(501, `${method} ${path.slice(0, 100)} is not supported in a sandbox`);
  await enter(services, caller, id);
  return c.body(null, 204);
}
