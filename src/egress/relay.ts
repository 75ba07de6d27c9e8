/** Bytes under a `tcp://` rule, and those of a WebSocket. */
import type { OnReadOpts, Socket } from "node:net";
import { Duplex, PassThrough, pipeline, type Transform } from "node:stream";
import type { Action, Ruling, Verdict } from "../policy/actions.ts";
import { type Connection, type Context, ignore } from "./context.ts";
import type { Dialer } from "./dial.ts";
import { Refused, throwIfRefused, unlessRefused } from "./refusal.ts";
import { report } from "./report.ts";
import type { Router } from "./routes.ts";

const SMALL_BUFFER = 16 * 1024;
const LARGE_BUFFER = 512 * 1024;

function reset(socket: Socket): void {
  // TLS has no reset, and Node never closes a socket that is reset while it shuts down.
  if ("encrypted" in socket || socket.writableEnded) socket.destroy();
  else socket.resetAndDestroy();
}

/** Ends with `to` what ended `from`, so that a stream that was cut is not taken for a whole one. */
function cutTogether(from: Socket, to: Socket): void {
  const cut = () => {
    if (to.destroyed) return;
    if (!from.readableEnded || from.errored) reset(to);
    else if (to.writableFinished) to.destroy();
    else to.once("finish", () => to.destroy()).resume();
  };
  if (from.destroyed) cut();
  else from.once("close", cut);
}

/** Sends the client's bytes upstream, past `inspect` and within the budget, and ties the two sockets' fates. Each may half-close. */
export function couple(
  { budget, caps }: Context,
  client: Socket,
  upstream: Socket,
  failed: (error: unknown) => void,
  inspect: ((piece: Buffer) => void) | undefined,
): void {
  client.allowHalfOpen = upstream.allowHalfOpen = true;
  upstream.setTimeout(0);
  client.setTimeout(caps.idleTime, () => client.destroy());
  cutTogether(client, upstream);
  cutTogether(upstream, client);
  if (!budget.countsBytes && !inspect) return void client.pipe(upstream);
  const step = budget.meter(inspect);
  step.on("error", (error) => {
    failed(error);
    client.destroy(error);
  });
  client.pipe(step).pipe(upstream);
}

/**
 * Reads into one buffer and writes straight from it. A stream's new buffer for each read, and the collection of those,
 * costs more than the copying. Only a connection that fills the small buffer gets the large one.
 */
function copyTo(client: Socket, resume: () => void): OnReadOpts {
  let buffer = Buffer.allocUnsafeSlow(SMALL_BUFFER);
  return {
    buffer: () => buffer,
    callback(size, filled) {
      if (size === SMALL_BUFFER && buffer.length === size) buffer = Buffer.allocUnsafeSlow(LARGE_BUFFER);
      let waiting = false;
      client.write(filled.subarray(0, size), () => waiting && resume());
      // The buffer may be read into again only once the kernel has all of it.
      waiting = client.writableLength > 0;
      return !waiting;
    },
  };
}

/** A paused socket does not notice that its peer has gone. */
function whenGone(client: Socket): AbortSignal {
  const controller = new AbortController();
  const abort = () => controller.abort();
  if (client.destroyed) abort();
  else client.once("close", abort).once("end", abort).read(0);
  return controller.signal;
}

function authorizeConnection(
  context: Context,
  client: Socket,
  connection: Connection,
  action: Action,
  prior: Ruling,
): Verdict | Promise<Verdict> {
  const { target, parent } = connection;
  return context.authorization.authorize({
    ...{ actions: [action], prior, target, parent, logsOutcome: true },
    event: { type: "egress", protocol: "tcp", actions: undefined },
    shown: () => ({ connection: `tcp://${target}`, note: "Whatever is then sent on it is not shown or asked about." }),
    get signal() {
      return whenGone(client);
    },
  });
}

/** Serves a connection that a `tcp://` rule opens. */
export async function relay(
  { context, router, dialer }: { context: Context; router: Router; dialer: Dialer },
  client: Socket,
  connection: Connection,
  ruling: Ruling,
): Promise<void> {
  const { authorization, budget, caps, credentials, record, watch } = context;
  const { destination, target } = connection;
  let { parent } = connection;
  const failed = (error: unknown) => report(context, { parent, target, protocol: "tcp" }, error);
  try {
    const action: Action = { kind: "connect", ...destination };
    const { allowed, reason, seq } = await authorizeConnection(context, client, connection, action, ruling);
    parent = seq;
    if (!allowed) throw new Refused({ reason });
    const release = authorization.whileAllowed(action, ruling, (reason) => {
      failed(new Refused({ reason: `it was cut, since ${reason}` }));
      reset(client);
    });
    if (client.destroyed) release();
    else client.once("close", release);
    // Under a wildcard rule the name itself carries data out.
    budget.open(destination.host.length);
    const finding = router.find(destination, "tcp");
    await finding.catch(unlessRefused);
    parent = record({ type: "egress", parent, decision: "allow", target, reason, protocol: "tcp" });
    const route = await finding;

    const terminator = credentials.terminator(destination);
    const look = terminator?.watches ? undefined : watch?.stream(destination, undefined, parent);
    const inspect = look && ((piece: Buffer) => throwIfRefused(look(piece)));
    if (terminator) {
      client.allowHalfOpen = false;
      client.setTimeout(caps.idleTime, () => client.destroy());
      return await terminator(client, async () => {
        const upstream = await dialer.connect(route);
        if (client.destroyed) upstream.destroy();
        client.once("close", () => upstream.destroySoon());
        if (!budget.countsBytes && !inspect) return upstream;
        return metered(upstream, budget.meter(inspect).on("error", failed));
      });
    }
    const upstream: Socket = await dialer.connect(
      route,
      route.proxy ? undefined : copyTo(client, () => upstream.resume()),
    );
    couple(context, client, upstream, failed, inspect);
    if (route.proxy) upstream.pipe(client);
    else upstream.once("end", () => client.end()).resume();
  } catch (error) {
    client.end(`${failed(error).body.error}\r\n`, () => client.destroy()).resume();
  }
}

function metered(upstream: Socket, meter: Transform): Duplex {
  const readable = new PassThrough();
  pipeline(meter, upstream, readable, ignore);
  return Duplex.from({ writable: meter, readable }).on("error", ignore);
}
