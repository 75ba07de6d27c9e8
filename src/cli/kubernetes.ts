import { stringify } from "yaml";
import { CofferdamError } from "../errors.ts";
import { parseSize } from "../policy/units.ts";
import { manifests } from "../server/installation/index.ts";
import { printable } from "../text.ts";
import { printVerbatim, toJson } from "./output.ts";

type Flag = "image" | "namespace" | "replicas" | "memory" | "storage";
type Flags = Record<Flag, string> & { config?: string; json?: boolean };

export async function printManifests(flags: Flags): Promise<void> {
  const read = <T>(flag: Flag, expected: string, parse: (text: string) => T | false | undefined): T => {
    const value = parse(flags[flag]);
    if (value) return value;
    throw new CofferdamError("policy", `--${flag} ${printable(flags[flag])}: expected ${expected}`);
  };
  const matching = (pattern: RegExp) => (text: string) => pattern.exec(text)?.[0];
  const size = (text: string) => (parseSize(text) ?? 0) >= 256 * 2 ** 20 && parseSize(text);
  const items = manifests({
    config: flags.config,
    image: read("image", "an image, such as registry.example.test/cofferdam:1", matching(/^\w[\w.:/@-]*$/)),
    namespace: read(
      "namespace",
      "a namespace for the server alone, in lower-case letters, digits and dashes",
      matching(/^(?!kube-|default$)[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/),
    ),
    replicas: Number(read("replicas", "a whole number from 1 to 999", matching(/^[1-9]\d{0,2}$/))),
    memory: read("memory", "a size of 256MiB or more", size),
    storage: read("storage", "a size of 256MiB or more", size),
  });
  // kubectl reads YAML 1.1, in which a tenant called `no` would be a boolean.
  const asYaml = (item: object) =>
    `---\n${stringify(item, { version: "1.1", aliasDuplicateObjects: false }).trimEnd()}`;
  await printVerbatim(flags.json ? [toJson({ apiVersion: "v1", kind: "List", items })] : items.map(asYaml));
}
