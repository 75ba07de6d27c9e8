/** What one of a drill's sandboxes talks to, on loopback. Times are taken here, where a real service would feel them. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer as createHttpServer, type IncomingMessage, type ServerResponse } from "node:http";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { text } from "node:stream/consumers";

export const VAULT_PATH = "drill/creds/role";
const LIFE_S = 3600;

export class StandIns {
  readonly ports = { http: 0, tcp: 0, minter: 0 };
  /** By channel: when its latest byte came, by `performance.now()`. */
  readonly lastByte: { http?: number; tcp?: number } = {};
  /** When each token that was issued was revoked. */
  readonly tokens = new Map<string, number | undefined>();
  /** How often the request that is held for a person has come. */
  heldArrived = 0;
  readonly #servers: Server[] = [];
  readonly #sockets = new Set<Socket>();

  static async start(): Promise<StandIns> {
    const standIns = new StandIns();
    await standIns.#listen();
    return standIns;
  }

  get minterUrl(): string {
    return `http://127.0.0.1:${this.ports.minter}`;
  }

  close(): void {
    for (const server of this.#servers) server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  async #listen(): Promise<void> {
    const heard = (channel: "http" | "tcp") => () => {
      this.lastByte[channel] = performance.now();
    };
    const servers = {
      http: createHttpServer({ requestTimeout: 0 }, (request, response) => {
        if (request.url === "/held") this.heldArrived++;
        else request.on("data", heard("http"));
        request.resume().on("end", () => response.end());
      }),
      tcp: createServer((socket) => socket.on("data", heard("tcp"))),
      minter: createHttpServer((request, response) => this.#mint(request, response).catch(() => response.destroy())),
    };
    for (const [name, server] of Object.entries(servers)) {
      server.on("connection", (socket: Socket) => this.#sockets.add(socket.on("error", () => {})));
      this.#servers.push(server);
      await once(server.listen(0, "127.0.0.1"), "listening");
      this.ports[name as keyof typeof servers] = (server.address() as AddressInfo).port;
    }
  }

  /** As much of Vault, of an OAuth server and of GitHub as their minters call. */
  async #mint(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { url = "", headers } = request;
    const body = await text(request);
    const issue = () => {
      const token = randomBytes(16).toString("hex");
      this.tokens.set(token, undefined);
      return token;
    };
    const revoke = (token: string | null | undefined) => {
      if (token && this.tokens.has(token)) this.tokens.set(token, this.tokens.get(token) ?? performance.now());
      return undefined;
    };
    const routes: Record<string, () => object | undefined> = {
      "/v1/sys/capabilities-self": () => ({ data: { "sys/leases/revoke": ["update"] } }),
      [`/v1/${VAULT_PATH}`]: () => {
        const token = issue();
        return { lease_id: `${VAULT_PATH}/${token}`, lease_duration: LIFE_S, renewable: false, data: { token } };
      },
      "/v1/sys/leases/revoke/": () => revoke(url.split("/").pop()),
      "/.well-known/openid-configuration": () => ({
        issuer: this.minterUrl,
        token_endpoint: `${this.minterUrl}/token`,
        revocation_endpoint: `${this.minterUrl}/revoke`,
      }),
      "/token": () => ({ access_token: issue(), expires_in: LIFE_S }),
      "/revoke": () => revoke(new URLSearchParams(body).get("token")),
      "/repos/": () => ({ id: 1 }),
      "/app/installations/": () => ({ token: issue(), expires_at: new Date(Date.now() + LIFE_S * 1000) }),
      "/installation/token": () => revoke(headers.authorization?.split(" ")[1]),
    };
    const route = Object.entries(routes).find(([prefix]) => url.startsWith(prefix))?.[1];
    const answer = route?.();
    response.writeHead(answer ? 200 : route ? 204 : 404).end(answer && JSON.stringify(answer));
  }
}
