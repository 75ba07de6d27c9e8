import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, expect, vi } from "vitest";
import { importImages } from "../../../src/state/images/import.ts";
import { entriesOf, rootOf } from "../../../src/state/images/store.ts";
import { tarOf, writeLayout } from "../../support/image.ts";
import { directoryWith } from "../../support/servers/program.ts";

/** Each test gets an empty store and no Docker settings, and must leave no work behind. */
export function useOwnStore() {
  beforeEach(() => {
    vi.stubEnv("COFFERDAM_HOME", directoryWith());
    vi.stubEnv("DOCKER_CONFIG", directoryWith());
  });
  afterEach(() => {
    const left = entriesOf("work");
    vi.unstubAllEnvs();
    expect(left).toEqual([]);
  });
}

/** A layout of one image. Each layer is a list of entries, as for `tarOf`. */
export const layoutOf = async (layers, options?) =>
  writeLayout(directoryWith(), await Promise.all(layers.map(tarOf)), options);

/** Imports an image, and gives its root. */
export async function rootWith(...layers) {
  const [image] = await importImages(await layoutOf(layers), { name: "test" });
  return rootOf(image);
}

/** Every path below a directory, through no link. */
export function pathsIn(directory, prefix = "") {
  return readdirSync(directory, { withFileTypes: true })
    .flatMap((entry) => [
      prefix + entry.name,
      ...(entry.isDirectory() ? pathsIn(join(directory, entry.name), `${prefix}${entry.name}/`) : []),
    ])
    .sort();
}
