/** One source of settings (a file, the flags or a caller's object), checked by itself and with its paths absolute. */
import { homedir } from "node:os";
import { isAbsolute, join, relative, resolve } from "node:path";
import { isWithin } from "../paths.ts";
import { mapApprovalsPaths } from "./approvals.ts";
import { mapAuthorizationPaths } from "./authorization/index.ts";
import { absoluteCredentials } from "./credentials/index.ts";
import { mapLogPaths } from "./log.ts";
import { formatKeyPath, type KeyPath, type Locator, parseWith, policyError } from "./problems.ts";
import { policySchema, type Settings } from "./schema.ts";
import type { MountInput, Policy, PolicyFlags, PolicyInput } from "./types.ts";

export interface Layer {
  /** As written. Egress rules are checked again from it, once those of all sources are together. */
  input: PolicyInput;
  settings: Omit<Settings, "mounts"> & { mounts: Policy["mounts"] };
  locate: Locator;
}

export const locateInObject: Locator = (path) => formatKeyPath(["policy", ...path]);

export function expandPath(path: string, base: string): string {
  return path === "~" || path.startsWith("~/") ? join(homedir(), path.slice(1)) : resolve(base, path);
}

/** Gives each path relative to `directory`, which it must not leave. */
export function revealedBelow(directory: string, paths: string[] = [], locate: Locator, at: KeyPath): string[] {
  return paths.map((path, index) => {
    const absolute = expandPath(path, directory);
    if (isWithin(absolute, directory)) return relative(directory, absolute) || ".";
    const fix = "Give a path inside it, such as .env.";
    throw policyError(locate, { path: [...at, index], message: `lies outside ${directory}`, fix });
  });
}

function toMount(written: string | MountInput, base: string, locate: Locator, at: KeyPath): Policy["mounts"][number] {
  const refuse = (message: string, fix: string) => policyError(locate, { path: at, message, fix });
  let mount = written;
  if (typeof mount === "string") {
    if (mount.endsWith(":rw"))
      throw refuse("mounts are read-only", "What the workload may change goes in the workspace.");
    const [path, target, extra] = mount.replace(/:ro$/, "").split(":");
    if (!path || extra !== undefined) {
      throw refuse("expected PATH or PATH:TARGET", "For a path with a colon, write { path, target } in the file.");
    }
    mount = { path, target };
  }
  const path = expandPath(mount.path, base);
  const { target = path } = mount;
  if (!isAbsolute(target)) throw refuse("the target is not an absolute path", "Give one such as /data.");
  return { path, target: resolve(target), reveal: revealedBelow(path, mount.reveal, locate, [...at, "reveal"]) };
}

export function toLayer(input: unknown, base: string, locate: Locator): Layer {
  const { mounts = [], ...settings } = parseWith(policySchema, input, locate);
  const expand = (path: string) => expandPath(path, base);
  const { workspace, egress, credentials, authorization, approvals, log } = settings;
  return {
    input: input as PolicyInput,
    locate,
    settings: {
      ...settings,
      mounts: mounts.map((mount, index) => toMount(mount, base, locate, ["mounts", index])),
      workspace: { ...workspace, path: workspace?.path && expand(workspace.path) },
      egress: egress && { ...egress, upstreamCa: egress.upstreamCa.map(expand) },
      credentials: credentials && absoluteCredentials(credentials, expand),
      authorization: authorization && mapAuthorizationPaths(authorization, expand),
      approvals: approvals && mapApprovalsPaths(approvals, expand),
      log: log && mapLogPaths(log, expand),
    },
  };
}

/** Names the flag behind a key, with its value where that cannot be a secret. */
function locateInFlags(flags: PolicyFlags): Locator {
  return ([section, key, index]) => {
    if (section === "env") return `--env ${String(key)}`;
    if (section === "egress") return "--allow";
    if (section === "mounts") return `--mount ${flags.mount?.[Number(key)]}`;
    if (section === "publish") return `--publish ${flags.publish?.[Number(key)]}`;
    if (key === "reveal") return `--reveal ${flags.reveal?.[Number(index)]}`;
    const flag = (section === "limits" ? key : section) as keyof PolicyFlags;
    return flags[flag] === true ? `--${flag}` : `--${flag} ${flags[flag]}`;
  };
}

function parseVariable(text: string, locate: Locator): [string, string] {
  const equals = text.indexOf("=");
  if (equals >= 0) return [text.slice(0, equals), text.slice(equals + 1)];
  const value = process.env[text];
  if (typeof value === "string") return [text, value];
  const fix = `Export it, or give its value: --env ${text}=VALUE`;
  throw policyError(locate, { path: ["env", text], message: "is not set on the host", fix });
}

export function flagsLayer(flags: PolicyFlags): Layer {
  const { profile, isolation, image, root, preset, tenant, agent, task, home, publish, memory, disk, timeout } = flags;
  const locate = locateInFlags(flags);
  const number = (text?: string) => (text !== undefined && /^-?(\d+\.?\d*|\.\d+)$/.test(text) ? Number(text) : text);
  const input = {
    ...{ profile, isolation, image, root, preset, tenant, agent, task, home, publish },
    workspace: { path: flags.workspace, reveal: flags.reveal, outsideHistory: flags.outsideHistory },
    mounts: flags.mount,
    env: Object.fromEntries((flags.env ?? []).map((text) => parseVariable(text, locate))),
    egress: { allow: flags.allow },
    limits: { memory, cpus: number(flags.cpus), pids: number(flags.pids), disk, timeout },
  };
  return toLayer(input, process.cwd(), locate);
}
