/** The signed end of a run's hash chain. It is stored apart from the log, so that a cut log can be told from a crash. */
import { createPrivateKey, hash, type KeyObject, sign, verify } from "node:crypto";
import { existsSync, linkSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { errnoOf } from "../errors.ts";
import { newPrivateJwk } from "../new-key.ts";
import { stateDirectory } from "../paths.ts";

export const LOG_VERSION = 1;
/** Every head has this size, so that one write replaces it whole. */
const HEAD_SIZE = 320;

export interface Head {
  version: number;
  run: string;
  seq: number;
  hash: string;
  /** `open` while the run is live. `crashed` is set by the command that reclaims it. */
  state: "open" | "ended" | "crashed";
}

export const logPath = (run: string) => join(stateDirectory(), "runs", run, "events.jsonl");
export const headPath = (run: string) => join(stateDirectory(), "heads", `${run}.json`);
export const keyPath = () => join(stateDirectory(), "keys", "log.json");

/** The hash of an event: of the one before it, and of its line without the `hash` field. */
export function chain(previous: string, line: string | Buffer): string {
  return hash("sha256", typeof line === "string" ? previous + line : Buffer.concat([Buffer.from(previous), line]));
}

function createKey(path: string, spare: string): void {
  const key = newPrivateJwk("Ed25519");
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(spare, JSON.stringify({ version: 1, key }), { mode: 0o600, flush: true });
  try {
    linkSync(spare, path);
  } catch (error) {
    // Two first runs raced, and both use the winner's key.
    if (errnoOf(error) !== "EEXIST") throw error;
  } finally {
    rmSync(spare);
  }
}

/** The first run makes the key, and drafts it in its own directory, which goes if that run dies meanwhile. */
export function signingKey(forRun?: string): KeyObject {
  const path = keyPath();
  if (forRun && !existsSync(path)) createKey(path, join(dirname(logPath(forRun)), "key"));
  return createPrivateKey({ key: JSON.parse(readFileSync(path, "utf8")).key, format: "jwk" });
}

/** False for a run that died, or found no room, before its log was opened. Nothing has run in it. */
export const hasBegun = (run: string) =>
  [headPath(run), logPath(run)].some((path) => existsSync(path) && statSync(path).size > 0);

const signed = ({ version, run, seq, hash, state }: Head) =>
  Buffer.from(JSON.stringify([version, run, seq, hash, state]));

export function encodeHead(head: Head, key: KeyObject): string {
  const signature = sign(null, signed(head), key).toString("base64");
  return `${JSON.stringify({ ...head, signature }).padEnd(HEAD_SIZE - 1)}\n`;
}

/** Throws if the head is missing, or is not this run's under our key. */
export function readHead(run: string, text = readFileSync(headPath(run), "utf8")): Head {
  const { signature, ...head } = JSON.parse(text) as Head & { signature: string };
  if (head.version > LOG_VERSION) throw new Error(`it has version ${head.version}, from a newer release`);
  const isSigned = verify(null, signed(head), signingKey(), Buffer.from(signature, "base64"));
  if (!isSigned || head.run !== run) throw new Error("its signature does not match");
  return head;
}
