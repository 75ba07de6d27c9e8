/** Decides what the workload sees: its files and its environment. */
import { createHash } from "node:crypto";
import { mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { CofferdamError } from "../../errors.ts";
import { findToolchains, USER, type View } from "../../isolation/index.ts";
import { isWithin, stateDirectory } from "../../paths.ts";
import type { GuestSetup } from "../../policy/ports.ts";
import type { Policy } from "../../policy/types.ts";
import { rootOf, useImage } from "../../state/images/index.ts";
import { prepareMount, type Workspace } from "../../state/workspace/index.ts";
import { printable } from "../../text.ts";
import { imageEnvironment, trustInImage } from "./image-view.ts";

/** Ours to fill. */
const RESERVED = ["/proc", "/sys", "/dev", "/.cofferdam"];

export interface ViewSources {
  id: string;
  policy: Policy;
  workspace: Workspace;
  /** Where the mounts' masks go. */
  scratch: string;
  /** Files that hold the run's secrets. */
  secrets: string[];
  gateway: GuestSetup;
  credentials: GuestSetup;
  /** It runs on another machine, which pulls the image and has none of the host's programs. */
  remote?: boolean;
  command?: string;
  progress?(text: string): void;
}

/** Without an image, the host's own path, so that toolchains below it keep theirs. A service account's odd home is not copied. */
function homePath({ image, root }: Policy, { path, inside }: Workspace): string {
  if (image || inside !== path) return root ? "/root" : `/home/${USER}`;
  const home = resolve("/", homedir());
  return /^\/($|(usr|s?bin|lib|etc|run|var\/run|proc|sys|dev)(\/|$))/.test(home) ? `/home/${USER}` : home;
}

/** Where the policy's named home lies on the host. */
export function keptHome({ tenant, home }: Policy, project: string): string | undefined {
  if (!home) return undefined;
  const key = createHash("sha256").update(`${tenant}\0${project}`).digest("hex").slice(0, 16);
  return join(stateDirectory(), "homes", key, home);
}

function persistentHome(policy: Policy, project: string): string | undefined {
  const directory = keptHome(policy, project);
  if (directory) mkdirSync(directory, { recursive: true, mode: 0o700 });
  return directory;
}

function checkTarget(target: string, home: string, workspace: string): void {
  const overlaps = (path: string) => isWithin(target, path) || isWithin(path, target);
  const covered = [home, "/tmp", "/etc", "/usr"].find((path) => isWithin(path, target));
  const clash = RESERVED.find(overlaps) ?? (isWithin(target, workspace) ? "the workspace" : covered);
  if (!clash) return;
  throw new CofferdamError("policy", `a mount at ${printable(target)} would clash with ${printable(clash)} inside`, {
    fix: "Give it another place, as in --mount PATH:/data",
  });
}

export async function composeView(sources: ViewSources) {
  const { id, policy, workspace, scratch, secrets, credentials, remote, command, progress = () => {} } = sources;
  const home = remote ? `/home/${USER}` : homePath(policy, workspace);
  const hidden = [...workspace.hidden];
  const mounts: View["mounts"] = [];
  for (const [index, { path, target, reveal }] of policy.mounts.entries()) {
    checkTarget(target, home, workspace.inside);
    const mount = await prepareMount({ path, reveal, hide: secrets, directory: join(scratch, `mount-${index}`) });
    mounts.push({ target, lower: mount.lower });
    hidden.push(...mount.hidden.map((file) => join(target, file)));
  }
  const image =
    policy.image && !remote
      ? await useImage(policy.image, { holder: scratch, workspace: workspace.path, progress })
      : undefined;
  const toolchains =
    image || remote ? { paths: [], env: image && imageEnvironment(image) } : findToolchains(workspace.path, command);
  const gateway = image ? trustInImage(sources.gateway, image) : sources.gateway;
  // Code written for E2B expects that directory to be the home of `user`, and its API points HOME there.
  const isE2b = workspace.inside === "/home/user" && workspace.inside !== workspace.path;
  const user = policy.root ? "root" : isE2b ? "user" : USER;
  const view: View = {
    image: image && { layers: [rootOf(image)], root: policy.root },
    overlays: workspace.roots,
    mounts,
    home: { path: home, user, source: persistentHome(policy, workspace.path) },
    // A mount hides its secrets, so nothing may be laid over it.
    toolchains: toolchains.paths.filter((path) => !mounts.some(({ target }) => isWithin(path, target))),
    files: { ...workspace.setup.files, ...gateway.files, ...credentials.files },
    seeds: policy.seeds,
    hidden: [...secrets, stateDirectory()],
  };
  const env = {
    ...(!remote && { SHELL: "/bin/bash", LANG: "C.UTF-8" }),
    ...(isE2b && { CARGO_HOME: join(home, ".cargo") }),
    ...toolchains.env,
    ...{ HOME: home, USER: user, LOGNAME: user, COFFERDAM_RUN: id },
    ...workspace.setup.env,
    ...gateway.env,
    ...policy.env,
    ...credentials.env,
  };
  return { view, env, hidden, image: image && { id: image.id } };
}
