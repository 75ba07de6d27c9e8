/** Decides on a `git push` over HTTP by its refs, before the server has seen a byte of it. */
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import type { Question } from "../../policy/actions.ts";
import type { Admission, GatedRequest, HttpRequest } from "../../policy/ports.ts";
import { printable } from "../../text.ts";
import { type Gate, judgePush, LARGEST_START, type Source } from "./judge.ts";
import { MalformedPush, type PushRequest } from "./request.ts";

/** JGit compresses a push that fits its buffer. */
const LARGEST_COMPRESSED = 16 * 1024 * 1024;
const ENDPOINT = /^\/((?:[\w.~+@-]|%(?!2f|5c|25|3b|2e|0|1)[\da-f]{2}|\/(?!\/)){1,1024})\/git-receive-pack$/i;

type Push = Pick<GatedRequest, "request" | "read"> & Partial<GatedRequest>;

const packet = (text: string) => `${(Buffer.byteLength(text) + 4).toString(16).padStart(4, "0")}${text}`;

function forbidden(reason: string): Admission["reply"] {
  return { status: 403, headers: { "content-type": "text/plain" }, body: `cofferdam refused the push: ${reason}\n` };
}

/** As a server's hook would refuse it, so that git prints the reason beside each ref. */
function rejection({ updates, capabilities }: PushRequest, reason: string): Admission["reply"] {
  if (!capabilities.has("report-status") && !capabilities.has("report-status-v2")) return forbidden(reason);
  const why = printable(reason).slice(0, 200);
  const report = [packet("unpack ok\n"), ...updates.map(({ ref }) => packet(`ng ${ref} cofferdam: ${why}\n`)), "0000"];
  const body = capabilities.has("side-band-64k") ? [...report.map((line) => packet(`\x01${line}`)), "0000"] : report;
  return { status: 200, headers: { "content-type": "application/x-git-receive-pack-result" }, body: body.join("") };
}

async function unpack({ read }: Push): Promise<Buffer> {
  const packed = await read(LARGEST_COMPRESSED);
  const whole = await promisify(gunzip)(packed, { maxOutputLength: LARGEST_COMPRESSED }).catch(() => {
    throw new MalformedPush("it is damaged, or unpacks to over 16MiB");
  });
  return whole.subarray(0, LARGEST_START);
}

function sourceOf(gated: Push, isPlainly: boolean): Source {
  const coding = String(gated.request.headers["content-encoding"] ?? "identity");
  let unpacked: Buffer | undefined;
  return async (enough) => {
    if (!isPlainly) throw new MalformedPush("its address is not plainly REPOSITORY/git-receive-pack");
    if (coding === "identity") return gated.read(LARGEST_START, enough);
    if (coding !== "gzip" && coding !== "x-gzip") throw new MalformedPush("its Content-Encoding is unknown");
    unpacked ??= await unpack(gated);
    return unpacked;
  };
}

export async function gatePush(gated: Push, gate: Gate): Promise<Admission> {
  const { request, parent, signal } = gated;
  const path = ENDPOINT.exec(request.path)?.[1];
  const origin = { host: request.host, port: request.port, path: path ?? "?", parent, signal };
  const { push, refused, seq } = await judgePush(gate, origin, sourceOf(gated, Boolean(path) && !request.search));
  if (refused === undefined) return { parent: seq };
  return { parent: seq, reply: push ? rejection(push, refused) : forbidden(refused) };
}

/** Reads it as `gatePush` will, and keeps the question in place of putting it. */
export async function pushIn(request: HttpRequest, body: Buffer): Promise<Question | undefined> {
  let found: Question | undefined;
  const authorize = (question: Question) => {
    found = question;
    return { allowed: true, reason: "", seq: undefined };
  };
  await gatePush({ request, read: async () => body }, { authorize, record: () => 0 });
  return found;
}
