/** The link between replicas: TLS 1.3 under a key that is derived from their secret and the id of the one that is called. */
import type { IncomingMessage, RequestListener } from "node:http";
import { Agent, createServer, type RequestOptions, request, type Server } from "node:https";
import type { Socket } from "node:net";
import { json } from "node:stream/consumers";
import { CofferdamError, type ErrorCode } from "../../errors.ts";
import { ServerError, toServerError } from "../errors.ts";
import { routeUpgrades } from "../http/upgrades.ts";
import { report } from "../report.ts";
import type { ReplicaRow } from "../store/tables.ts";
import type { Member } from "./archive.ts";

/** Clients' requests and replicas' own calls never share a connection, so no request can pass for a call. */
type Lane = "forward" | "call";
const LANES: string[] = ["forward", "call"] satisfies Lane[];
const TLS = { minVersion: "TLSv1.3", ciphers: "TLS_AES_128_GCM_SHA256" } as const;
/** A replica that answers no ping for so long is taken to be silent. */
const PATIENCE_MS = 3000;

export type Peer = Pick<ReplicaRow, "id" | "home" | "address" | "port">;
/** What one replica does for another. All that goes in or out is JSON. */
export type Calls = Record<string, (...parameters: never[]) => Promise<unknown>>;
type Reply = { result?: unknown; error?: { code: number; message: string; kind?: ErrorCode; isOwn: boolean } };

export class Silent extends ServerError {
  constructor({ home }: Peer, cause?: unknown) {
    super(503, `the replica ${home}, which has this, does not answer`, { retryAfter: 5, cause });
  }
}

export class Hop {
  readonly listener: Server;
  readonly #member: Member;
  readonly #lanes = new WeakMap<Socket, string>();
  /** By replica. */
  readonly #agents = new Map<string, Record<Lane, Agent> & { upgraded: Set<Socket> }>();
  #open: (handlers: { forward: RequestListener; calls: Calls }) => void = () => {};

  constructor(member: Member) {
    this.#member = member;
    const opened = new Promise<{ forward: RequestListener; calls: Calls }>((resolve) => {
      this.#open = resolve;
    });
    const pskCallback = (socket: Socket, lane: string) => {
      this.#lanes.set(socket, lane);
      return LANES.includes(lane) ? member.derive("hop", member.lease.id, lane) : null;
    };
    const options = { ...TLS, pskCallback, requestTimeout: 0, handshakeTimeout: 10_000, keepAlive: true };
    const handle: RequestListener = async (incoming, outgoing) => {
      const { forward, calls } = await opened;
      const lane = this.#lanes.get(incoming.socket);
      if (lane === "forward") forward(incoming, outgoing);
      else if (lane === "call") outgoing.end(JSON.stringify(await answer(calls, incoming)));
      else outgoing.destroy();
    };
    // To close an idle connection could cross with a request, which is never sent twice.
    this.listener = Object.assign(createServer(options, handle), { keepAliveTimeout: 0 });
    routeUpgrades(this.listener, handle);
  }

  /** What arrives before this waits. */
  open(forward: RequestListener, calls: Calls): void {
    this.#open({ forward, calls: { ...calls, ping: async () => {} } });
  }

  isForwarded({ socket }: IncomingMessage): boolean {
    return this.#lanes.has(socket);
  }

  #agent({ id }: Peer, lane: Lane): Agent {
    const make = (identity: Lane) =>
      new Agent({
        ...{ ...TLS, keepAlive: true, maxCachedSessions: 0, servername: "" },
        pskCallback: () => ({ identity, psk: this.#member.derive("hop", id, identity) }),
        // Only a peer that shows a certificate instead of the key gets here.
        checkServerIdentity: () => new Error("it does not know the replicas' secret"),
        rejectUnauthorized: true,
      });
    const agents = this.#agents.get(id) ?? { forward: make("forward"), call: make("call"), upgraded: new Set() };
    this.#agents.set(id, agents);
    return agents[lane];
  }

  request(peer: Peer, lane: Lane, options: RequestOptions) {
    return request({ ...options, host: peer.address, port: peer.port, agent: this.#agent(peer, lane) });
  }

  async #send(peer: Peer, name: string, parameters: unknown[], signal: AbortSignal): Promise<Reply> {
    const sending = new Promise<IncomingMessage>((resolve, reject) => {
      const sent = this.request(peer, "call", { method: "POST", path: `/${name}`, signal });
      sent.on("response", resolve).on("error", reject).end(JSON.stringify(parameters));
    });
    return sending.then(json).then(
      (reply) => reply as Reply,
      (cause) => Promise.reject(new Silent(peer, cause)),
    );
  }

  /** It may take any time, as long as the replica answers pings. @throws Silent, or what the call threw there. */
  async call<Result>(peer: Peer, name: string, ...parameters: unknown[]): Promise<Result> {
    const silence = new AbortController();
    const ping = () => this.#send(peer, "ping", [], AbortSignal.timeout(PATIENCE_MS)).catch(() => silence.abort());
    const pinging = setInterval(ping, PATIENCE_MS / 6);
    const { result, error } = await this.#send(peer, name, parameters, silence.signal).finally(() =>
      clearInterval(pinging),
    );
    if (!error) return result as Result;
    const { code, message, kind, isOwn } = error;
    throw isOwn && kind ? new CofferdamError(kind, message) : new ServerError(code, message, { kind });
  }

  /** For a connection that has left its agent. */
  watch({ id }: Peer, link: Socket): void {
    const upgraded = this.#agents.get(id)?.upgraded;
    if (!upgraded) return void link.destroy();
    upgraded.add(link.once("close", () => upgraded.delete(link)));
  }

  #drop(id: string): void {
    const { forward, call, upgraded = [] } = this.#agents.get(id) ?? {};
    this.#agents.delete(id);
    for (const open of [forward, call, ...upgraded]) open?.destroy();
  }

  /** A machine that is gone closes no connection, and its clients would wait for ever. */
  async dropDead(alive: () => Promise<Peer[]>): Promise<void> {
    const known = [...this.#agents.keys()];
    const peers = known.length > 0 ? await alive() : [];
    for (const id of known) if (!peers.some((peer) => peer.id === id)) this.#drop(id);
  }

  close(): void {
    for (const id of this.#agents.keys()) this.#drop(id);
    this.listener.close().closeAllConnections();
  }
}

async function answer(calls: Calls, incoming: IncomingMessage): Promise<Reply> {
  const name = `${incoming.url?.slice(1)}`;
  try {
    const call = Object.hasOwn(calls, name) ? calls[name] : undefined;
    if (!call) throw new ServerError(503, "the replicas run different releases");
    return { result: await call(...((await json(incoming)) as never[])) };
  } catch (thrown) {
    const error = toServerError(thrown);
    if (error.status === 500) report(`another replica's call of ${name} failed`, thrown);
    return { error: { ...error.toJSON(), isOwn: thrown instanceof CofferdamError } };
  }
}
