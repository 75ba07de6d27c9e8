/**
 * The layer between an image and the workload's own: this run's files, and the directories to mount on. So the workload
 * can replace such a file, as a package manager may, and its own layer holds nothing that it did not write.
 */
import { chmodSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname } from "node:path";
import { resolveInRoot, statusOf } from "../in-root.ts";

export class RunLayer {
  readonly path: string;
  readonly #image: string;

  constructor(path: string, image: string) {
    this.path = path;
    this.#image = image;
  }

  /** It covers a link of the image, which could otherwise aim a mount elsewhere. */
  directory(target: string): void {
    if (target === "/" || statusOf(this.path + target)) return;
    this.directory(dirname(target));
    const isReal = resolveInRoot(this.#image, target) === target;
    const below = isReal ? statusOf(this.#image + target) : undefined;
    mkdirSync(this.path + target);
    chmodSync(this.path + target, below?.isDirectory() ? below.mode : 0o755);
  }

  /** Something for `source` to be mounted on. */
  mountPoint(target: string, source: string): void {
    this.directory(statSync(source).isFile() ? dirname(target) : target);
    if (!statusOf(this.path + target)) writeFileSync(this.path + target, "");
  }

  /** Gives where the file went: its directory may be a link in the image, and should stay one. */
  file(target: string, content: string | Uint8Array, mode: number): string {
    const directory = resolveInRoot(this.#image, dirname(target));
    const real = `${directory}/${basename(target)}`;
    this.directory(directory || "/");
    writeFileSync(this.path + real, content);
    chmodSync(this.path + real, mode);
    return real;
  }
}
