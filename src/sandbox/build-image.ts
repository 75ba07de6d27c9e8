/** `image build`: one command in a sandbox like any other, whose changes to the root become a layer. */
import { join } from "node:path";
import type { Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { PLACEHOLDER_MARK } from "../credentials/placeholder.ts";
import { CofferdamError } from "../errors.ts";
import { isPrivileged } from "../isolation/ids.ts";
import { IMAGE_LAYERS } from "../isolation/tree.ts";
import { asRoot } from "../policy/load.ts";
import type { Policy } from "../policy/types.ts";
import { nameFor } from "../state/images/import.ts";
import { holdImage } from "../state/images/index.ts";
import { saveImage } from "../state/images/save.ts";
import { Sandbox } from "./sandbox.ts";
import type { Receipt } from "./types.ts";
import { LASTING_BUNDLE } from "./wiring/image-view.ts";

export interface BuildOptions {
  name: string;
  command: string[];
  /** Gets both of the command's outputs. */
  output: Writable;
  onProgress(text: string): void;
}

/** The last whole line of a certificate is part of its signature, which no other has. */
function markOf(bundle: string): RegExp {
  const signature = /([\w+/]{64})\n[\w+/=]*\n-----END/.exec(bundle)?.[1];
  if (!signature) throw new CofferdamError("image", "the run's CA cannot be read, and so not kept out of the image");
  return RegExp(signature.replaceAll("+", "\\+"));
}

/** `id` is the new image's. There is none unless the command succeeded and the run ended in the ordinary way. */
export async function buildImage(policy: Policy, options: BuildOptions): Promise<{ id?: string; receipt: Receipt }> {
  const { command, output, onProgress } = options;
  const name = nameFor(options.name);
  if (!policy.image) throw new CofferdamError("image", "a build needs an image", { fix: "Name one with --from." });
  let save: ((scratch: string) => Promise<string | undefined>) | undefined;
  let saved: Promise<string | undefined> | undefined;
  const beforeCleanUp = async (scratch: string) => {
    saved = save?.(scratch);
    await saved?.catch(() => {});
  };
  const box = await Sandbox.create(asRoot(policy), { command, onProgress, beforeCleanUp });
  try {
    const base = String(box.events().find((event) => event.type === "policy" && event.image)?.image);
    const ca = markOf(await box.files.read(LASTING_BUNDLE));
    const forbidden = { "a credential's placeholder": PLACEHOLDER_MARK, "this run's CA": ca };
    const child = box.spawn(command);
    child.stdin.end();
    const shown = [child.stdout, child.stderr].map((stream) =>
      finished(stream.on("data", (data) => output.write(data))),
    );
    const [code] = await Promise.all([child.exited, ...shown]);
    if (code === 0) {
      save = async (scratch) => {
        // A limit that was passed in the last moments is reported only as the sandbox stops.
        if (box.events().some(({ type, target }) => type === "limit" && target === "disk")) return undefined;
        const [upper, run] = [join(scratch, IMAGE_LAYERS.upper), join(scratch, IMAGE_LAYERS.run)];
        const from = { base: await holdImage(base, scratch), upper, run, forbidden };
        return (await saveImage({ ...from, name, privileged: isPrivileged(), progress: onProgress })).id;
      };
    }
    const receipt = await box.close();
    return { id: await saved, receipt: { ...receipt, changes: [] } };
  } finally {
    await box.discard();
  }
}
