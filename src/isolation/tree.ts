/** Plans the file tree that every namespace-based tier starts from. The workload's part of it is /rootfs. */
import { chmodSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { resolveInRoot, statusOf } from "../in-root.ts";
import { HELPER_PATH, isWithin } from "../paths.ts";
import type { MachineSpec } from "./backend.ts";
import { imageFiles, madeUpFiles } from "./etc.ts";
import { placeHostSystem } from "./host-system.ts";
import { giveTo, hostIdOf } from "./ids.ts";
import type { Step } from "./launch.ts";
import { Placements } from "./placements.ts";
import { RunLayer } from "./run-layer.ts";

export { SYSTEM_DIRECTORIES } from "./host-system.ts";

export const ROOTFS = "/rootfs";
const HOST_ROOT = "/host";
/** Ours inside, and read-only. */
export const OWN_DIRECTORY = "/.cofferdam";
/** Where the helper is, inside. */
export const GUEST_HELPER = `${OWN_DIRECTORY}/helper`;
/** In the scratch directory: what the workload wrote over an image, and what the run laid over it first. */
export const IMAGE_LAYERS = { upper: "root", run: "run-layer" };
const MOUNT_POINTS = ["/proc", "/sys", "/run", "/dev/shm"];

class Tree {
  readonly #spec: MachineSpec;
  readonly #empty: string;
  readonly #inside: Placements;
  /** The workload's id on the host, where that is not our own. */
  readonly #owner: number | undefined;
  /** Host directories by where they are mounted. */
  readonly #writable: Record<string, string>;
  readonly #written: string[] = [];

  constructor(spec: MachineSpec) {
    const { home, image, policy } = spec;
    this.#spec = spec;
    this.#empty = this.#directory("empty", 0o755);
    this.#inside = new Placements(ROOTFS, this.#empty);
    this.#owner = this.#inside.privileged ? hostIdOf(policy) : undefined;
    const source = home.source ?? this.#directory("home", 0o700);
    this.#writable = {
      "/tmp": this.#directory("tmp", 0o1777),
      "/var/tmp": this.#directory("var-tmp", 0o1777),
      // What an image keeps in the home must show, and a build must save what it installs there.
      ...((home.source || !image) && { [home.path]: source }),
    };
  }

  plan(extra: Step[]): Step[] {
    const { image, mounts } = this.#spec;
    const root = image ? this.#imageRoot(image) : this.#hostRoot();
    this.#placeWritable();
    for (const { target, lower } of mounts) this.#inside.readOnly(target, lower, true);
    if (image) this.#placeOverImage(image);
    else this.#placeFiles(madeUpFiles(this.#spec.home));
    return [
      ["directory", "/proc"],
      ...root,
      ["bind", ROOTFS + GUEST_HELPER, HELPER_PATH, "ro"],
      ...extra,
      ...this.#inside.steps(),
      ...this.#written.map((path, index) => ["bind", `/written/${index}`, path, "ro"]),
    ];
  }

  /** A restored sandbox has some of these already. */
  #directory(name: string, mode: number): string {
    const path = join(this.#spec.scratch, name);
    mkdirSync(path, { recursive: true });
    chmodSync(path, mode);
    return path;
  }

  #own(path: string): string {
    if (this.#owner) giveTo(this.#owner, path);
    return path;
  }

  /** Some programs distrust a path whose directories belong to a stranger. It is sealed all the same. */
  #sealedMemory(target: string): Step {
    this.#inside.seal(target);
    return [
      "mount",
      ROOTFS + target,
      "tmpfs",
      `mode=755${this.#owner ? `,uid=${this.#owner},gid=${this.#owner}` : ""}`,
    ];
  }

  #mounted(): string[] {
    const { overlays, mounts } = this.#spec;
    return [...Object.keys(this.#writable), ...overlays.map(({ path }) => path), ...mounts.map(({ target }) => target)];
  }

  #hostRoot(): Step[] {
    placeHostSystem(this.#inside, this.#spec, this.#mounted());
    this.#inside.place("/etc/mtab", "link", "/proc/mounts");
    return [
      this.#sealedMemory(""),
      ...MOUNT_POINTS.map((path) => ["directory", ROOTFS + path]),
      ["link", `${ROOTFS}/var/run`, "/run"],
    ];
  }

  #imageRoot({ layers }: Image): Step[] {
    const upper = this.#own(this.#directory(IMAGE_LAYERS.upper, 0o755));
    const work = this.#own(this.#directory("root-work", 0o700));
    const lower = [this.#directory(IMAGE_LAYERS.run, 0o755), ...layers];
    this.#written.push(upper);
    const engine = new Placements(HOST_ROOT, this.#empty);
    if (this.#spec.policy.isolation !== "container") placeHostSystem(engine, this.#spec, []);
    return [
      ...engine.steps(),
      // A layer cannot express a renamed directory.
      ["overlay", ROOTFS, ...this.#inside.writable(upper, work, lower, "off")],
      ...[OWN_DIRECTORY, "/sys", "/dev"].map((target) => this.#sealedMemory(target)),
      // The watchdog counts what this one's file system holds as memory.
      ["directory", `${ROOTFS}/dev/shm`],
    ];
  }

  #placeWritable(): void {
    for (const [target, source] of Object.entries(this.#writable)) {
      this.#written.push(this.#own(source));
      this.#inside.place(target, "bind", source, "rw");
    }
    for (const { path, lower, upper, work } of this.#spec.overlays) {
      this.#inside.place(path, "overlay", ...this.#inside.writable(this.#own(upper), this.#own(work), lower));
      this.#written.push(upper);
    }
  }

  #placeOverImage({ layers: [tree = ""], root }: Image): void {
    const { scratch, home, overlays, mounts } = this.#spec;
    const layer = new RunLayer(join(scratch, IMAGE_LAYERS.run), tree);
    const directories = [OWN_DIRECTORY, ...MOUNT_POINTS, home.path, ...Object.keys(this.#writable)];
    for (const target of [...directories, ...overlays.map(({ path }) => path)]) layer.directory(target);
    for (const { target, lower } of mounts) layer.mountPoint(target, lower[0] ?? "");
    const { accounts, network } = imageFiles(tree, home, root);
    for (const [target, content] of Object.entries(accounts)) layer.file(target, content, 0o644);
    const upper = join(scratch, IMAGE_LAYERS.upper);
    const mounted = [OWN_DIRECTORY, ...this.#mounted()];
    this.#placeFiles(network, (target, content, mode) => {
      if (mounted.some((directory) => isWithin(target, directory))) return false;
      const real = layer.file(target, content, mode);
      // A restored layer may cover it with the earlier run's.
      return resolveInRoot(upper, real) !== real || !statusOf(upper + real)?.isFile();
    });
  }

  /** `provide` may put a file in place by other means, and then says so. */
  #placeFiles(madeUp: Files, provide?: (target: string, content: Files[string], mode: number) => boolean): void {
    const { home, files, seeds } = this.#spec;
    for (const [name, content] of Object.entries({ ...madeUp, ...seeds, ...files })) {
      const isScript = typeof content === "string" && content.startsWith("#!");
      const isPrivate = name.startsWith("~/");
      const [target, mode] = isPrivate ? [join(home.path, name.slice(2)), 0o600] : [name, isScript ? 0o755 : 0o644];
      const verb = name in seeds && !(name in files) ? "seed" : "file";
      if (!provide?.(target, content, mode)) this.#inside.place(target, verb, content, mode.toString(8));
    }
  }
}

type Image = NonNullable<MachineSpec["image"]>;
type Files = MachineSpec["files"];

/** Also makes the scratch directories that the steps name. `extra` is the tier's own, laid down first. */
export function planTree(spec: MachineSpec, extra: Step[]): Step[] {
  return new Tree(spec).plan(extra);
}

/** Where the host's own system is in the tree. An engine must never load a library from an image. */
export function hostRoot({ image }: MachineSpec): string {
  return image ? HOST_ROOT : ROOTFS;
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
