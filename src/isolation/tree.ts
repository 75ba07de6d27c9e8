/** Plans the file tree that every namespace-based tier starts from. The workload's part of it is /rootfs. */
import {
  chmodSync,
  chownSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  realpathSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { mountTable } from "../mount-table.ts";
import { HELPER_PATH, isWithin } from "../paths.ts";
import type { MachineSpec } from "./backend.ts";
import { hostEntries, madeUpFiles } from "./etc.ts";
import { HOST_ID, isPrivileged } from "./ids.ts";
import type { Step } from "./launch.ts";

export const ROOTFS = "/rootfs";
const HOST_ROOT = "/host";
/** Where the helper is, inside. */
export const GUEST_HELPER = "/.cofferdam/helper";
export const SYSTEM_DIRECTORIES = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/** Parts of /usr that hold a site's settings, data and source code rather than programs. */
const SITE_DIRECTORIES = ["etc", "var", "src", "home"].flatMap((name) => [`/usr/${name}`, `/usr/local/${name}`]);

/** Steps that put something at `target`. Outer targets go first, so that none covers an inner one. */
interface Placement {
  target: string;
  steps: Step[];
}

const inside = (path: string) => ROOTFS + path;
const depth = (path: string) => path.split("/").length;

class Tree {
  readonly #spec: MachineSpec;
  readonly #privileged = isPrivileged();
  readonly #mountPoints = mountTable().map(({ path }) => path);
  readonly #empty: string;
  readonly #placements: Placement[] = [];
  readonly #written: string[] = [];
  readonly #sealed = [ROOTFS];

  constructor(spec: MachineSpec) {
    this.#spec = spec;
    this.#empty = this.#directory("empty", 0o755);
  }

  plan(extra: Step[]): Step[] {
    const stage = this.#directory("stage", 0o700);
    this.#placeSystem();
    this.#placeWritable();
    this.#placeMounts();
    this.#placeFiles();
    return [
      ["stage", stage],
      ["directory", "/proc"],
      // Some programs distrust a path whose directories belong to a stranger. It is sealed all the same.
      ["mount", ROOTFS, "tmpfs", this.#privileged ? `mode=755,uid=${HOST_ID},gid=${HOST_ID}` : "mode=755"],
      ...["/proc", "/sys", "/run", "/dev/shm"].map((path) => ["directory", inside(path)]),
      ["link", inside("/var/run"), "/run"],
      ["bind", inside(GUEST_HELPER), HELPER_PATH, "ro"],
      ...extra,
      ...this.#placements.sort((a, b) => depth(a.target) - depth(b.target)).flatMap(({ steps }) => steps),
      ...this.#written.map((path, index) => ["bind", `/written/${index}`, path, "ro"]),
      ...this.#sealed.map((path) => ["seal", path]),
    ];
  }

  #place(target: string, verb: string, ...rest: Step): void {
    this.#placements.push({ target, steps: [[verb, inside(target), ...rest]] });
  }

  #directory(name: string, mode: number): string {
    const path = join(this.#spec.scratch, name);
    mkdirSync(path);
    chmodSync(path, mode);
    return path;
  }

  #own(path: string): string {
    if (this.#privileged) chownSync(path, HOST_ID, HOST_ID);
    return path;
  }

  /** An overlay, unlike a read-only bind, gives no access to a socket or a pipe that lies in the directory. */
  #placeReadOnly(target: string, lower: string[], idmap: boolean): void {
    const map = idmap && this.#privileged;
    const [first = "", second] = lower;
    if (statSync(first).isFile()) this.#place(target, "bind", first, map ? "ro,idmap" : "ro");
    else
      this.#place(
        target,
        "overlay",
        this.#overlayOptions(),
        map ? "1" : "",
        "",
        "",
        ...(second ? lower : [this.#empty, first]),
      );
  }

  #overlayOptions(): string {
    return this.#privileged ? "redirect_dir=on,metacopy=off,index=off" : "userxattr,index=off";
  }

  /** Shows a host path as it is. An overlay cannot span mounts, so a directory with one below is shown in parts. */
  #show(path: string): void {
    const status = lstatSync(path, { throwIfNoEntry: false });
    if (status?.isSymbolicLink()) {
      this.#place(path, "link", readlinkSync(path));
    } else if (status?.isDirectory() && this.#mountPoints.some((point) => point !== path && isWithin(point, path))) {
      this.#place(path, "directory");
      for (const name of readdirSync(path)) this.#show(join(path, name));
    } else if (status?.isDirectory() || status?.isFile()) {
      this.#placeReadOnly(path, [path], !(status.mode & 0o004));
    }
  }

  #placeSystem(): void {
    const { toolchains, hidden, overlays, mounts, home } = this.#spec;
    const shown = [...SYSTEM_DIRECTORIES, ...toolchains];
    for (const path of shown) this.#show(path);
    const etc = hostEntries();
    for (const path of etc) {
      if (lstatSync(path).isSymbolicLink()) this.#place(path, "link", readlinkSync(path));
      else this.#place(path, "bind", path, "ro");
    }
    const secret = [...SITE_DIRECTORIES, ...hidden]
      .filter((path) => existsSync(path))
      .map((path) => realpathSync(path));
    const covered = [home.path, ...overlays.map(({ path }) => path), ...mounts.map(({ target }) => target)];
    const masked: string[] = [];
    for (const path of new Set(secret.sort())) {
      const holder = [...shown, ...etc].findLast((directory) => isWithin(path, directory));
      // What lies in the workspace or a mount is hidden by that one's own mask.
      const isCovered = (directory: string) => isWithin(path, directory) && isWithin(directory, holder ?? "/");
      if (!holder || [...covered, ...masked].some(isCovered)) continue;
      masked.push(path);
      this.#mask(path);
    }
  }

  #mask(path: string): void {
    if (statSync(path).isDirectory()) {
      this.#place(path, "mount", "tmpfs", "mode=755");
      this.#sealed.push(inside(path));
    } else {
      const blank = join(this.#spec.scratch, "blank");
      writeFileSync(blank, "");
      chmodSync(blank, 0o644);
      this.#place(path, "bind", blank, "ro");
    }
  }

  #placeWritable(): void {
    const { home, overlays } = this.#spec;
    const directories = {
      "/tmp": this.#directory("tmp", 0o1777),
      "/var/tmp": this.#directory("var-tmp", 0o1777),
      [home.path]: home.source ?? this.#directory("home", 0o700),
    };
    for (const [target, source] of Object.entries(directories)) {
      this.#written.push(this.#own(source));
      this.#place(target, "bind", source, "rw");
    }
    for (const { path, lower, upper, work } of overlays) {
      const options = `${this.#overlayOptions()},volatile`;
      this.#place(path, "overlay", options, this.#privileged ? "1" : "", this.#own(upper), this.#own(work), ...lower);
      this.#written.push(upper);
    }
  }

  #placeMounts(): void {
    for (const { target, lower } of this.#spec.mounts) this.#placeReadOnly(target, lower, true);
  }

  #placeFiles(): void {
    const { home, files, seeds } = this.#spec;
    for (const [name, content] of Object.entries({ ...madeUpFiles(home.path), ...seeds, ...files })) {
      const verb = name in seeds && !(name in files) ? "seed" : "file";
      if (name.startsWith("~/")) this.#place(join(home.path, name.slice(2)), verb, content, "600");
      else this.#place(name, verb, content, "644");
    }
    this.#place("/etc/mtab", "link", "/proc/mounts");
  }
}

/** Also makes the scratch directories that the steps name. `extra` is the tier's own, laid down first. */
export function planTree(spec: MachineSpec, extra: Step[]): Step[] {
  return new Tree(spec).plan(extra);
}

/** The device nodes that hold nothing of the host, in `directory`. */
export function deviceSteps(directory: string): Step[] {
  return [
    ["mount", directory, "tmpfs", "mode=755"],
    ...["null", "zero", "full", "random", "urandom", "tty"].map((name) => [
      "bind",
      `${directory}/${name}`,
      `/dev/${name}`,
      "device",
    ]),
  ];
}

/** Where the host's own system is in the tree. An engine must never load a library from an image. */
export function hostRoot({ image }: MachineSpec): string {
  return image ? HOST_ROOT : ROOTFS;
}
