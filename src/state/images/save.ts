import { type Changes, packChanges } from "./changes.ts";
import { ARCHITECTURE } from "./documents.ts";
import { explain } from "./errors.ts";
import { digestOfFile, install, type Progress } from "./install.ts";
import { type Image, rootOf } from "./store.ts";
import { withWork } from "./work.ts";

export interface SaveOptions extends Omit<Changes, "image"> {
  /** The caller holds it. */
  base: Image;
  name: string;
  /** Whether the overlay was the host's root's, which names its attributes otherwise. */
  privileged: boolean;
  progress: Progress;
}

/** Adds an image that is `base` with one more layer. That layer is unpacked like any other: nothing in it is trusted. */
export function saveImage({ base, name, privileged, progress, ...changes }: SaveOptions): Promise<Image> {
  return withWork(async (work) => {
    const file = await packChanges({ ...changes, image: rootOf(base) }, privileged, work);
    const layers = [...base.layers, await digestOfFile(file)];
    const rootfs = { type: "layers", diff_ids: layers };
    const config = JSON.stringify({ architecture: ARCHITECTURE, os: "linux", config: { Env: base.env }, rootfs });
    const layersFrom = async () => [file];
    return install({ config: Buffer.from(config), count: layers.length, layersFrom }, [name], { work, progress });
  }).catch((error) => {
    throw explain(error, "cannot save the image", "Run the build again.");
  });
}
