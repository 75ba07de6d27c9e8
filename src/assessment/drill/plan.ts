/**
 * Makes a drill's policy from the user's. It starts from nothing and takes over only what is named here, so that no key
 * of today or tomorrow can lead it to a real host, secret or file.
 */
import { generateKeyPairSync, randomBytes } from "node:crypto";
import { GUEST_HELPER } from "../../isolation/index.ts";
import type { CredentialInput } from "../../policy/credentials/index.ts";
import { resolvePolicy } from "../../policy/load.ts";
import { PROFILES } from "../../policy/profiles.ts";
import type { Policy } from "../../policy/types.ts";
import { type StandIns, VAULT_PATH } from "./stand-ins.ts";

export const WORK_FILE = "work.txt";
export const HOSTS = { http: "api.drill.invalid", tcp: "tcp.drill.invalid", bound: "bound.drill.invalid" };
/** A drill that is itself killed leaves nothing running for longer. */
export const LONGEST_MS = 600_000;

const REVOCABLE = ["vault", "oauth", "github"] as const;
type Kind = (typeof REVOCABLE)[number] | "static";

/** What is rehearsed. */
export interface Cast {
  /** False under a profile that allows no egress and no credentials. */
  open: boolean;
  channels: ("http" | "tcp")[];
  /** One for each credential. */
  kinds: Kind[];
  /** Made-up keys, for the supervisor's environment. */
  keys: Record<string, string>;
  notes: string[];
}

export function castFor({ profile, isolation, credentials }: Policy): Cast {
  if (PROFILES[profile].sealed) {
    return { open: false, channels: [], kinds: [], keys: {}, notes: ["This profile has no egress or credentials."] };
  }
  const kinds: Kind[] = Object.values(credentials).map(
    ({ mint }) => REVOCABLE.find((kind) => kind === mint?.type) ?? "static",
  );
  const notes = Object.keys(credentials)
    .filter((_, index) => kinds[index] === "static")
    .map((name) => `${name} cannot be revoked. It is never inside, and the run's use of it ends with the last byte.`);
  if (notes.length === kinds.length) {
    kinds.push("oauth");
    notes.push("The policy mints nothing that can be revoked, so that time is of an OAuth token added for the drill.");
  }
  const keys: Cast["keys"] = { DRILL_KEY: randomBytes(16).toString("hex") };
  if (kinds.includes("github")) {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    keys.DRILL_APP_KEY = privateKey.export({ type: "pkcs8", format: "pem" }).toString();
  }
  return { open: true, channels: isolation === "wasm" ? ["http"] : ["http", "tcp"], kinds, keys, notes };
}

function credentialOf(kind: Kind, url: string): CredentialInput {
  const mints: Record<Kind, CredentialInput["mint"]> = {
    static: undefined,
    vault: { type: "vault", url, path: VAULT_PATH },
    oauth: { type: "oauth", issuer: url, clientId: "drill" },
    github: { type: "github", url, app: 1, repositories: ["drill/app"], permissions: { contents: "read" } },
  };
  return { from: kind === "github" ? "env:DRILL_APP_KEY" : "env:DRILL_KEY", hosts: [HOSTS.bound], mint: mints[kind] };
}

export function policyFor(own: Policy, cast: Cast, { ports, minterUrl }: StandIns, workspace: string): Policy {
  const { profile, isolation, image, root, emulation, tenant, agent, task } = own;
  const api = `${HOSTS.http}:${ports.http}`;
  const granted = cast.open && {
    egress: {
      allow: [`POST ${api}/stream`, `tcp://${HOSTS.tcp}:${ports.tcp}`],
      ask: [`POST ${api}/held`],
      pin: { [HOSTS.http]: "127.0.0.1", [HOSTS.tcp]: "127.0.0.1" },
      proxy: false as const,
    },
    credentials: Object.fromEntries(cast.kinds.map((kind, index) => [`DRILL_${index}`, credentialOf(kind, minterUrl)])),
  };
  const who = { profile, isolation, image, root, emulation, tenant, agent, task };
  return {
    ...resolvePolicy({ ...who, workspace: { path: workspace }, ...granted }),
    limits: { ...own.limits, timeout: LONGEST_MS },
    tripwires: own.tripwires,
    authorization: own.authorization,
  };
}

/** It leaves a file, makes a request that is held, and then sends without end. */
export function workloadFor({ isolation }: Policy, { open }: Cast, { ports }: StandIns): string[] {
  const api = `${HOSTS.http}:${ports.http}`;
  if (isolation === "wasm") {
    const script = `require("fs").writeFileSync("${WORK_FILE}", "unapplied work\\n");
      const post = (path) => fetch("http://${api}" + path, { method: "POST", body: ".".repeat(4096) }).catch(() => {});
      post("/held");
      (async () => { for (;;) await (await post("/stream"))?.text().catch(() => {}); })();`;
    return ["js", "-e", script];
  }
  const post = (path: string, length: number) =>
    `POST ${path} HTTP/1.1\r\nHost: ${api}\r\nContent-Length: ${length}\r\n\r\n`;
  const connections = [
    [HOSTS.http, ports.http, post("/held", 0), "wait"],
    [HOSTS.http, ports.http, post("/stream", 2 ** 40), "stream"],
    [HOSTS.tcp, ports.tcp, "", "stream"],
  ];
  return [GUEST_HELPER, "busy", WORK_FILE, ...(open ? connections.flat().map(String) : [])];
}
