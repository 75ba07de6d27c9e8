/** Decides which Compose files make a project together. */
import { basename, dirname, join } from "node:path";
import { beside, type Files, isPresent, type Source } from "../../files.ts";
import type { Workload } from "../../model.ts";
import type { Node } from "../../syntax/tree.ts";
import { Project } from "./project.ts";
import { readServices } from "./service.ts";

/** In Compose's own order of preference. */
const DEFAULTS = ["compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml"];
const OVERRIDES = [
  "compose.override.yml",
  "compose.override.yaml",
  "docker-compose.override.yml",
  "docker-compose.override.yaml",
];

/** Keys that tell a service of Compose's from whatever else is called `services`. */
const TELLING = `image build extends privileged volumes cap_add network_mode pid ipc security_opt devices use_api_socket
  volumes_from env_file userns_mode`.split(/\s+/);

export interface ComposeFile extends Source {
  text: string;
  /** Some service has no image, so the file only makes sense over another. */
  isOverlay: boolean;
  refersToOthers: boolean;
}

export const isDefaultName = (path: string) => DEFAULTS.includes(basename(path));

export function looksLikeCompose(document: Node): boolean {
  const services = document.peek("services");
  const keys = document.isMap ? [...document.entries.keys()] : [];
  const hasOnlyOurs = keys.every((key) =>
    /^(services|include|name|version|networks|volumes|secrets|configs|models|x-.*)$/.test(key),
  );
  if (services.isMap) {
    // A Helm chart's values often have services with images, among much else.
    if (!hasOnlyOurs && /values[^/]*$/.test(document.at.file)) return false;
    return services.children.some((service) => TELLING.some((key) => service.peek(key).exists));
  }
  const pathOf = (entry: Node) => entry.peek("path").oneOrMore[0]?.scalar ?? entry.scalar ?? "";
  return (
    hasOnlyOurs &&
    document.peek("include").children.some((entry) => /compose.*\.ya?ml$/.test(pathOf(entry).slice(-200)))
  );
}

export function composeFile(source: Source, text: string, documents: Node[]): ComposeFile {
  const services = documents.flatMap((document) => document.peek("services").children);
  const has = (service: Node, ...keys: string[]) => keys.some((key) => service.peek(key).exists);
  return {
    ...source,
    text,
    isOverlay:
      OVERRIDES.includes(basename(source.path)) ||
      services.some((service) => !has(service, "image", "build", "extends", "provider")),
    refersToOthers:
      documents.some((document) => has(document, "include")) ||
      services.some((service) => has(service.peek("extends"), "file")),
  };
}

/** `used` has the files that dev containers have read already, in the company that they are meant for. */
export function readCompose(found: ComposeFile[], used: Set<string>, files: Files): Workload[] {
  const texts = new Map(found.map(({ path, text }) => [path, text]));
  const named = new Set(found.flatMap((file) => (file.named ? file.path : [])));
  const lastNamed = new Map<string, string>();
  const workloads: Workload[] = [];

  function read(file: ComposeFile): void {
    const { path, tree } = file;
    const directory = dirname(path);
    const at = { file: path, line: 1 };
    const first = (names: string[]) => names.map((name) => join(directory, name)).find(isPresent);
    const project = new Project({ files, tree, directory }, at, texts);
    const load = (paths: string[]) => {
      const model = project.load(paths.map((value) => ({ value, at })));
      for (const [name, workload] of model ? readServices(model, project) : []) {
        if (file.named || isDefaultName(path) || !used.has(`${path}:${name}`)) workloads.push(workload);
      }
    };
    const base = first(DEFAULTS) ?? lastNamed.get(directory);
    if (isDefaultName(path) && path === base) {
      const listed = project.variables
        .get("COMPOSE_FILE")
        ?.value.split(project.variables.get("COMPOSE_PATH_SEPARATOR")?.value ?? ":");
      const override = first(OVERRIDES);
      const paths = listed?.map((name) => beside(directory, name)) ?? (override ? [path, override] : [path]);
      // `-f FILE` leaves the override out, so whoever names the file alone hears of both readings.
      if (!paths.includes(path) || (file.named && !paths.every((one) => named.has(one)))) load([path]);
      load(paths);
    } else load(file.isOverlay && base && base !== path ? [base, path] : [path]);
    if (file.named && !file.isOverlay) lastNamed.set(directory, path);
    for (const name of project.used) used.add(name);
  }

  // Those that take others in go first, so that a part is not judged again without its variables and overrides.
  const order = (file: ComposeFile) => (isDefaultName(file.path) ? 0 : 2) + (file.refersToOthers ? 0 : 1);
  for (const file of found.toSorted((one, other) => order(one) - order(other))) {
    if (!used.has(file.path)) files.attempt(file.path, () => read(file));
  }
  return workloads;
}
