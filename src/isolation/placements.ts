import { statSync } from "node:fs";
import { isPrivileged } from "./ids.ts";
import type { Step } from "./launch.ts";

const depth = (path: string) => path.split("/").length;

/** What to put where below one root of the tree. */
export class Placements {
  readonly privileged = isPrivileged();
  readonly root: string;
  readonly #empty: string;
  readonly #placed: { target: string; step: Step }[] = [];
  readonly #sealed: string[] = [];

  /** `empty` is an empty directory of the host. */
  constructor(root: string, empty: string) {
    this.root = root;
    this.#empty = empty;
  }

  /** Outer targets go first, so that none covers an inner one. */
  steps(): Step[] {
    const placed = this.#placed.sort((a, b) => depth(a.target) - depth(b.target)).map(({ step }) => step);
    return [...placed, ...this.#sealed.map((target) => ["seal", this.root + target])];
  }

  place(target: string, verb: string, ...rest: Step): void {
    this.#placed.push({ target, step: [verb, this.root + target, ...rest] });
  }

  /** Makes the mount at `target` read-only, once all is in place. */
  seal(target: string): void {
    this.#sealed.push(target);
  }

  /** An overlay, unlike a read-only bind, gives no access to a socket or a pipe that lies in the directory. */
  readOnly(target: string, lower: string[], idmap: boolean): void {
    const map = idmap && this.privileged;
    const [first = "", second] = lower;
    const layers = second ? lower : [this.#empty, first];
    if (statSync(first).isFile()) this.place(target, "bind", first, map ? "ro,idmap" : "ro");
    else this.place(target, "overlay", this.#options("on"), map ? "1" : "", "", "", ...layers);
  }

  /** The words that follow the target in the step for a copy-on-write directory. `redirects` record renamed directories. */
  writable(upper: string, work: string, lower: string[], redirects: "on" | "off" = "on"): Step {
    return [`${this.#options(redirects)},volatile`, this.privileged ? "1" : "", upper, work, ...lower];
  }

  #options(redirects: "on" | "off"): string {
    return this.privileged ? `redirect_dir=${redirects},metacopy=off,index=off` : "userxattr,index=off";
  }
}
