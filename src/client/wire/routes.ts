/** Every route of the API. The server mounts these, the client calls them, and the OpenAPI document lists them. */
import * as z from "zod/mini";
import { array, object, optional, strictObject } from "zod/mini";
import * as s from "./schemas.ts";

export const BASE = "/api/v1";
export const FRAMES = "application/vnd.cofferdam.frames";

const text = z.string();
const flag = optional(z.boolean());
const paths = optional(array(text));
const whole = optional(z.int().check(z.gte(0)));

export interface Route {
  /** The method, a space, and the path below `BASE`. */
  at: string;
  /** What the key's role must permit. */
  needs: "read" | "run" | "approve" | "kill";
  summary: string;
  /** The query of a GET or DELETE, and otherwise the JSON body. */
  takes?: z.ZodMiniObject;
  /** The body is, or with `takes` may be, a stream of frames. */
  takesFrames?: true;
  /** The most bytes of JSON, if not 1 MiB. */
  largest?: number;
  /** A schema of JSON, or the type of a stream. */
  gives: z.ZodMiniType | string;
}

export const ROUTES = {
  openapi: { at: "GET /openapi.json", needs: "read", summary: "This document", gives: z.record(text, z.unknown()) },
  ceiling: {
    at: "GET /policy",
    needs: "read",
    summary: "The most that the key's tenant may ask for",
    gives: z.extend(s.grant, { images: array(text), role: text }),
  },
  check: {
    at: "POST /policy/check",
    needs: "read",
    summary: "What a policy would be granted, without starting anything",
    takes: strictObject({ policy: s.policy, template: optional(text) }),
    gives: s.grant,
  },
  create: {
    at: "POST /runs",
    needs: "run",
    summary: "Start a sandbox. As frames, the request is followed by the workspace",
    takes: s.creation,
    takesFrames: true,
    gives: s.sandbox,
  },
  runs: {
    at: "GET /runs",
    needs: "read",
    summary: "The live runs, or all, oldest first",
    takes: strictObject({ all: flag }),
    gives: array(s.run),
  },
  run: { at: "GET /runs/:run", needs: "read", summary: "One run", gives: s.run },
  events: {
    at: "GET /runs/:run/events",
    needs: "read",
    summary: "A page of the log",
    takes: strictObject({ after: whole, cursor: whole, limit: optional(z.int().check(z.gte(1))) }),
    gives: s.eventPage,
  },
  stream: {
    at: "GET /runs/:run/events/stream",
    needs: "read",
    summary: "The log as server-sent events, after a seq or Last-Event-ID, until the run ends",
    takes: strictObject({ after: whole }),
    gives: "text/event-stream",
  },
  chain: {
    at: "GET /runs/:run/chain",
    needs: "read",
    summary: "What led to an event",
    takes: strictObject({ seq: z.int() }),
    gives: array(s.event),
  },
  verify: {
    at: "GET /runs/:run/verification",
    needs: "read",
    summary: "Whether the log is as it was written",
    takes: strictObject({ anchor: optional(text.check(z.regex(/^[\da-f]{64}$/))) }),
    gives: s.verification,
  },
  radius: { at: "GET /runs/:run/radius", needs: "read", summary: "The blast radius", gives: s.radius },
  changes: {
    at: "POST /runs/:run/changes",
    needs: "read",
    summary: "What the run changed",
    takes: strictObject({ paths }),
    gives: s.work(s.change),
  },
  diff: {
    at: "POST /runs/:run/diff",
    needs: "read",
    summary: "What the run changed, each with its patch",
    takes: strictObject({ paths, binary: flag }),
    gives: s.work(s.shownChange),
  },
  fetch: {
    at: "POST /runs/:run/work",
    needs: "read",
    summary: "The changed files and those at `also`, without the content of `known` stamps or beyond `budget` bytes",
    takes: strictObject({ known: paths, also: paths, budget: whole }),
    largest: 8 << 20,
    gives: FRAMES,
  },
  discard: {
    at: "DELETE /runs/:run/work",
    needs: "read",
    summary:
      "Delete an ended run's changes and workspace. An agent's key may, for a run of its own that nothing stopped",
    gives: object({ run: text, discarded: z.boolean() }),
  },
  exec: {
    at: "POST /runs/:run/exec",
    needs: "run",
    summary: "Run a program to its end, with up to 16 MiB of output",
    takes: strictObject({ ...s.program, input: optional(text), timeout: optional(z.union([text, z.number()])) }),
    gives: object({ exitCode: z.int(), stdout: text, stderr: text }),
  },
  session: {
    at: "GET /runs/:run/session",
    needs: "run",
    summary: "The server's half of a session, for streaming programs. With `owns`, the sandbox ends when it does",
    takes: strictObject({ owns: flag, events: flag }),
    gives: FRAMES,
  },
  feed: {
    at: "POST /runs/:run/session/:session",
    needs: "run",
    summary: "The client's half of a session",
    takesFrames: true,
    gives: s.nothing,
  },
  allow: {
    at: "POST /runs/:run/allow",
    needs: "run",
    summary: "Add an egress rule that lies within the ceiling",
    takes: strictObject({ rule: text }),
    gives: s.nothing,
  },
  authorize: {
    at: "POST /runs/:run/authorize",
    needs: "run",
    summary: "Decide on a tool call. A held one is answered when a person has decided",
    takes: strictObject({ ...s.cause, tool: text, input: optional(z.unknown()) }),
    largest: 8 << 20,
    gives: s.verdict,
  },
  step: {
    at: "POST /runs/:run/steps",
    needs: "run",
    summary: "Log a link of the chain",
    takes: strictObject({ ...s.cause, tool: optional(text) }),
    gives: object({ seq: z.int() }),
  },
  pause: { at: "POST /runs/:run/pause", needs: "run", summary: "Stop every process where it is", gives: s.nothing },
  resume: {
    at: "POST /runs/:run/resume",
    needs: "read",
    summary: "Let it go on. A key that may run undoes `pause`; any other freeze takes one that may approve",
    gives: s.nothing,
  },
  snapshot: {
    at: "POST /runs/:run/snapshots",
    needs: "run",
    summary: "Save it",
    takes: s.saving,
    gives: s.snapshot,
  },
  fork: {
    at: "POST /runs/:run/forks",
    needs: "run",
    summary: "Start copies of one instant: all, or none",
    takes: strictObject({ count: optional(z.int()), filesOnly: flag, attended: flag }),
    gives: array(s.sandbox),
  },
  close: {
    at: "POST /runs/:run/close",
    needs: "run",
    summary: "End it, and keep its work. One that slept has no receipt",
    gives: object({ receipt: optional(s.receipt) }),
  },
  snapshots: { at: "GET /snapshots", needs: "read", summary: "The snapshots, oldest first", gives: array(s.snapshot) },
  removeSnapshot: { at: "DELETE /snapshots/:snapshot", needs: "run", summary: "Delete a snapshot", gives: s.nothing },
  approvals: {
    at: "GET /approvals",
    needs: "read",
    summary: "The actions that are held for a person, oldest first",
    takes: strictObject({ run: optional(text) }),
    gives: object({ held: array(s.approval), silent: array(text) }),
  },
  answer: {
    at: "POST /approvals/:approval",
    needs: "approve",
    summary: "Approve or deny a held action",
    takes: s.answer,
    gives: s.approval,
  },
  kill: {
    at: "POST /kill",
    needs: "kill",
    summary: "The kill switch: for a run, an agent, or all of the tenant's",
    takes: strictObject({
      ...{ run: optional(text), agent: optional(text.check(z.maxLength(63))), tenant: optional(text) },
      ...{ all: flag, reason: optional(text) },
    }),
    gives: array(s.killed),
  },
} as const satisfies Record<string, Route>;

export type Name = keyof typeof ROUTES;
type Parsed<Schema, Otherwise> = Schema extends z.ZodMiniType ? z.output<Schema> : Otherwise;
export type Takes<N extends Name> = (typeof ROUTES)[N] extends { takes: infer Schema } ? Parsed<Schema, never> : object;
export type Gives<N extends Name> = Parsed<(typeof ROUTES)[N]["gives"], never>;

export function placeOf({ at }: Route) {
  const [method, path] = at.split(" ") as ["GET" | "POST" | "DELETE", string];
  return { method, path: BASE + path, inQuery: method !== "POST" };
}
