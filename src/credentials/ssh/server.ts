/** The SSH server that the workload meets in place of the real one. It serves one command for each connection. */
import type { Socket } from "node:net";
import type { Duplex, Readable, Writable } from "node:stream";
import ssh2, { type Connection, type ServerChannel, type Session } from "ssh2";
import type { Refusal } from "../../policy/ports.ts";
import type { SshRequest } from "./commands.ts";
import type { Remote } from "./upstream.ts";
import { Wire } from "./wire.ts";

/** How long a connection may stay without a command running. */
const IDLE_MS = 30_000;

export interface SshService {
  /** The private key by which the workload knows this server. */
  hostKey: string;
  start(request: SshRequest, gitProtocol?: string): Promise<Remote | Refusal>;
  /** The workload asked for a forwarding, which is never granted. */
  forwardingRefused(): void;
}

/** Resolves when the workload's connection has closed. */
export function serveSsh(client: Duplex, service: SshService): Promise<void> {
  const wire = new Wire(client);
  const server = new ssh2.Server({
    hostKeys: [service.hostKey],
    // Without compression, no small packet can swell. These ciphers run in OpenSSL rather than in JavaScript.
    algorithms: { compress: ["none"], cipher: ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr"] },
  });
  let running = false;
  const idle = setInterval(() => running || wire.destroy(), IDLE_MS);
  server.on("connection", (connection) => {
    connection.on("error", () => wire.destroy());
    admit(connection, service, async (channel, outcome) => {
      running = true;
      await relay(channel, outcome, wire).catch(() => wire.destroy());
      running = false;
      idle.refresh();
    });
  });
  server.injectSocket(wire as Duplex as Socket);
  return new Promise<void>((resolve) => wire.on("close", resolve)).finally(() => clearInterval(idle));
}

type Run = (channel: ServerChannel, outcome: Promise<Remote | Refusal>) => void;

function admit(connection: Connection, service: SshService, run: Run): void {
  let user = "";
  const refuseForwarding = (_accept: unknown, reject?: () => void) => {
    service.forwardingRefused();
    reject?.();
  };
  connection
    .on("authentication", (attempt) => {
      // Being this run's sandbox is the proof. A key or password that the workload offers goes no further.
      user = attempt.username;
      attempt.accept();
    })
    .once("session", (accept) => listen(accept()))
    .on("tcpip", refuseForwarding)
    .on("openssh.streamlocal", refuseForwarding)
    .on("request", refuseForwarding);

  function listen(session: Session): void {
    let protocol: string | undefined;
    // A refusal is told on the channel, since clients show its stderr and hide why a request failed.
    const open = (channel: ServerChannel | undefined, command?: string) =>
      channel && run(channel, service.start({ user, command }, protocol));
    session
      .on("env", (accept, _reject, { key, val }) => {
        if (key === "GIT_PROTOCOL" && /^version=\d$/.test(val)) protocol = val;
        accept?.();
      })
      .on("exec", (accept, _reject, { command }) => open(accept(), command))
      .on("shell", (accept) => open(accept()))
      .on("subsystem", (accept) => open(accept()));
  }
}

async function relay(channel: ServerChannel, outcome: Promise<Remote | Refusal>, wire: Wire): Promise<void> {
  for (const stream of [channel, channel.stderr]) stream.on("error", () => wire.destroy());
  // ssh2 resumes only one of a channel's two streams when its window reopens, and sends again the chunk that it
  // resumed last time. So they take turns, and that chunk is forgotten after each.
  let turn = Promise.resolve();
  const send = (target: Writable, chunk: Buffer) => {
    turn = turn.then(async () => {
      await wire.reserve(chunk.length);
      await new Promise((resolve) => target.write(chunk, resolve));
      Object.assign(channel, { _chunk: undefined, _chunkcb: undefined, _chunkErr: undefined, _chunkcbErr: undefined });
    });
    return turn;
  };
  const copy = async (source: Readable, target: Writable) => {
    for await (const chunk of source.iterator({ destroyOnReturn: false })) await send(target, chunk);
  };

  const tell = ({ refused, fix }: Refusal) =>
    send(channel.stderr, Buffer.from(`cofferdam: ${[refused, fix ?? []].flat().join("\n  ")}\n`));

  const remote = await outcome;
  if ("refused" in remote) {
    await tell(remote);
    channel.exit(255);
  } else {
    remote.channel.on("error", () => wire.destroy());
    const gone = new AbortController();
    for (const end of [wire, channel, remote.channel]) end.once("close", () => gone.abort());
    let refusal: Refusal | undefined;
    const feed = async () => {
      const start = await remote.admit?.(channel, gone.signal);
      if (start && "refused" in start) {
        // With no commands the server ends by itself, and the pack goes nowhere.
        refusal = start;
        remote.channel.end("0000");
        return void channel.resume();
      }
      if (start) remote.channel.write(start);
      channel.pipe(remote.channel);
    };
    feed().catch(() => wire.destroy());
    await Promise.all([copy(remote.channel, channel), copy(remote.channel.stderr, channel.stderr)]);
    if (refusal) await tell(refusal);
    channel.exit(refusal ? 1 : await remote.exited);
  }
  channel.end();
}
