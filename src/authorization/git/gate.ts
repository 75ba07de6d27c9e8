/** Decides on a `git push` over HTTP by its refs, before the server has seen a byte of it. */
import { promisify } from "node:util";
import { gunzip } from "node:zlib";
import type { Recorder } from "../../evidence/events.ts";
import type { Authorize, PushAction } from "../../policy/actions.ts";
import type { Admission, GatedRequest } from "../../policy/ports.ts";
import { printable } from "../../text.ts";
import { MalformedPush, PushReader, type PushRequest, type RefUpdate } from "./request.ts";

/** About 8,000 refs. The pack that follows them is streamed, whatever its size. */
const LARGEST_COMMANDS = 1024 * 1024;
/** JGit compresses a push that fits its buffer. */
const LARGEST_COMPRESSED = 16 * 1024 * 1024;
const ENDPOINT = /^\/((?:[\w.~+@-]|%(?!2f|5c|25|3b|2e|0|1)[\da-f]{2}|\/(?!\/)){1,1024})\/git-receive-pack$/i;
/** Git finds a repository with and without these. */
const SUFFIXES = /(?:\/?\.git)+$/i;

const isNothing = (id: string) => /^0+$/.test(id);
const changeOf = ({ from, to }: RefUpdate) => (isNothing(to) ? "delete" : isNothing(from) ? "create" : "update");

function describe(update: RefUpdate): string {
  const { from, to, ref } = update;
  const ids = { create: `at ${to}`, delete: `at ${from}`, update: `from ${from} to ${to}` };
  return `${changeOf(update)} ${ref} ${ids[changeOf(update)]}`;
}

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

async function readPush({ request, read }: GatedRequest): Promise<PushRequest> {
  const reader = new PushReader();
  const coding = String(request.headers["content-encoding"] ?? "identity");
  let bytes: Buffer;
  if (coding === "identity") bytes = await read(LARGEST_COMMANDS, (start) => reader.read(start) !== undefined);
  else if (coding === "gzip" || coding === "x-gzip") {
    const whole = await promisify(gunzip)(await read(LARGEST_COMPRESSED), {
      maxOutputLength: LARGEST_COMPRESSED,
    }).catch(() => {
      throw new MalformedPush("it is damaged, or unpacks to over 16MiB");
    });
    bytes = whole.subarray(0, LARGEST_COMMANDS);
  } else throw new MalformedPush("its Content-Encoding is unknown");
  const push = reader.read(bytes);
  if (!push) throw new MalformedPush("its commands have no end");
  return push;
}

export async function gatePush(gated: GatedRequest, authorize: Authorize, record: Recorder): Promise<Admission> {
  const { request, parent, signal } = gated;
  const { host, port } = request;
  const repository = ENDPOINT.exec(request.path)?.[1]?.replace(SUFFIXES, "");
  const target = `push ${request.headers.host}/${repository?.slice(0, 200) ?? "?"}`;
  let push: PushRequest;
  try {
    if (!repository || request.search)
      throw new MalformedPush("its address is not plainly REPOSITORY/git-receive-pack");
    push = await readPush(gated);
  } catch (error) {
    if (!(error instanceof MalformedPush)) throw error;
    record({ type: "tool", parent, decision: "deny", target, reason: error.message });
    return { reply: forbidden(error.message) };
  }
  const { updates, options } = push;
  const [first, ...others] = updates.map(
    (update): PushAction => ({ kind: "push", host, port, repository, ref: update.ref, change: changeOf(update) }),
  );
  // Before a large push, git tries its login with one that has no commands.
  if (!first) return {};
  const shown = () => ({
    push: `${request.headers.host}/${repository}`,
    refs: updates.map(describe).join("\n"),
    ...(options.length > 0 && { options: options.join("\n") }),
  });
  const { allowed, reason, seq } = await authorize({ actions: [first, ...others], target, shown, parent, signal });
  return { parent: seq, reply: allowed ? undefined : rejection(push, reason) };
}
