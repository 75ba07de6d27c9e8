/** Loads Compose files into one model: variables, then `extends`, then `include`, then each file over the last. */
import { dirname, join, relative } from "node:path";
import { beside, isPresent } from "../../files.ts";
import { Budget, MOST_DEPTH, MOST_REFERENCES, tooDeep } from "../../limits.ts";
import { type Place, Unreadable, type Written } from "../../model.ts";
import { concealing } from "../../secrets.ts";
import { Node } from "../../syntax/tree.ts";
import { parseYaml } from "../../syntax/yaml.ts";
import { hasUnknown, unknown, unknownsIn } from "../../values.ts";
import type { Surroundings } from "../docker/settings.ts";
import { canonical, merge, rebase, withEntries, withResets } from "./merge.ts";
import { interpolate, parseEnvFile, type Variables } from "./variables.ts";

/** Where relative paths start, and what variables hold. An included project has its own. */
interface Scope {
  directory: string;
  variables: Variables;
  /** The files that included it. */
  chain: string[];
}

export class Project {
  readonly budget = new Budget();
  readonly where: Surroundings;
  /** The files that it has taken in whole, and as `FILE:SERVICE` the services that it has extended. */
  readonly used = new Set<string>();
  readonly variables: Variables;
  readonly #texts: ReadonlyMap<string, string>;
  readonly #parsed = new Map<string, Node[]>();
  #references = 0;

  /** `texts` has the files that were read already, which a stream cannot be again. */
  constructor(where: Surroundings, from: Place, texts: ReadonlyMap<string, string> = new Map()) {
    this.where = where;
    this.#texts = texts;
    this.variables = this.#dotEnv(where.directory, new Map(), from);
  }

  load(paths: Written[]): Node | undefined {
    return this.#loadAll(paths, { directory: this.where.directory, variables: this.variables, chain: [] });
  }

  #dotEnv(directory: string, outer: Variables, from: Place): Variables {
    const path = join(directory, ".env");
    // A Python environment is often a directory of that name.
    return isPresent(path) && !isPresent(`${path}/.`) ? this.#envFile(path, outer, from) : outer;
  }

  #envFile(path: string, outer: Variables, from: Place): Variables {
    const { files, tree } = this.where;
    const own = files.attempt(from.file, () => parseEnvFile(files.referenced(path, tree, from), path, outer));
    return own ? new Map([...own, ...outer]) : outer;
  }

  #loadAll(paths: Written[], scope: Scope): Node | undefined {
    let model: Node | undefined;
    for (const { value: path, at } of paths) {
      this.where.files.attempt(at.file, () => {
        if (scope.chain.includes(path)) throw new Unreadable("its includes form a cycle", at);
        this.used.add(path);
        for (const document of this.#documents(path, scope, at)) {
          const own = this.#extendAll(document, path, scope);
          model = merge(model, this.#includeAll(own, { ...scope, chain: [...scope.chain, path] }), this.budget);
        }
      });
    }
    return model;
  }

  #documents(path: string, { directory, variables }: Scope, from: Place): Node[] {
    const { files, tree } = this.where;
    if (++this.#references > MOST_REFERENCES)
      throw new Unreadable(`it refers to more than ${MOST_REFERENCES} files`, from);
    const { documents, repeatedKey } = parseYaml(this.#texts.get(path) ?? files.referenced(path, tree, from), path);
    if (repeatedKey) files.refuse(path, new Unreadable("a key is given twice, which Compose refuses", repeatedKey));
    const base = relative(this.where.directory, directory);
    const passed = (name: string) => concealing(name, variables.get(name)?.value ?? unknown(name));
    return documents.map((written) => {
      const fill = (text: string, at: Place) =>
        interpolate(this.budget.spendText(text, at), variables, at, this.budget);
      const document = withResets(written.map(fill));
      const each = (key: string, change: (node: Node) => Node) => {
        const { at, entries, exists, tag } = document.get(key);
        const changed = [...entries].map(
          ([name, node]) =>
            [
              name,
              (node.exists && files.attempt(path, () => change(node))) || new Node(node.at, undefined, node.tag),
            ] as const,
        );
        return new Node(at, exists ? new Map(changed) : undefined, tag);
      };
      const rebased = (node: Node) => withEntries(node, { file: node.get("file").map((file) => rebase(file, base)) });
      return withEntries(document, {
        services: each("services", (service) => canonical(service, base, passed)),
        secrets: each("secrets", rebased),
        configs: each("configs", rebased),
      });
    });
  }

  #path(node: Node, directory: string): Written {
    const { value, at } = node.written;
    if (hasUnknown(value)) throw new Unreadable(`it names a file by ${unknownsIn(value)}, whose value is unknown`, at);
    if (/^(\w+:\/\/|git@)/.test(value))
      throw new Unreadable('it names a remote file. Audit what "docker compose config" prints', at);
    return { value: beside(directory, value), at };
  }

  #extendAll(document: Node, path: string, scope: Scope): Node {
    const services = document.get("services");
    const extended = [...services.entries].map(
      ([name, service]) =>
        [name, this.where.files.attempt(path, () => this.#extend(service, document, scope, 0)) ?? service] as const,
    );
    return withEntries(document, {
      services: new Node(services.at, services.exists ? new Map(extended) : undefined, services.tag),
    });
  }

  #extend(service: Node, document: Node, scope: Scope, depth: number): Node {
    const reference = service.get("extends");
    if (!reference.exists) return service;
    if (depth > MOST_DEPTH)
      throw new Unreadable(`its "extends" form a cycle, or ${tooDeep(reference.at).message}`, reference.at);
    const name = (reference.isMap ? reference.get("service") : reference).text;
    let [source, inner] = [document, scope];
    if (reference.peek("file").exists) {
      const { value: path, at } = this.#path(reference.get("file"), scope.directory);
      inner = { ...scope, directory: dirname(path) };
      const key = `${scope.chain.join()}:${path}`;
      if (!this.#parsed.has(key)) this.#parsed.set(key, this.#documents(path, inner, at));
      source = this.#parsed.get(key)?.at(-1) ?? new Node(at);
    }
    const base = source.get("services").entries.get(name);
    if (!base) throw new Unreadable("it extends a service that is not there", reference.at);
    if (!this.used.has(base.at.file)) this.used.add(`${base.at.file}:${name}`);
    const merged = merge(this.#extend(base, source, inner, depth + 1), service, this.budget);
    return new Node(service.at, merged.value, service.tag);
  }

  #includeAll(document: Node, scope: Scope): Node {
    let model: Node | undefined;
    for (const entry of document.get("include").items) {
      this.where.files.attempt(entry.at.file, () => {
        const pathsIn = (node: Node) => node.oneOrMore.map((item) => this.#path(item, scope.directory));
        const paths = pathsIn(entry.isMap ? entry.get("path") : entry);
        const directory = pathsIn(entry.peek("project_directory"))[0]?.value ?? dirname(paths[0]?.value ?? "");
        const envFiles = pathsIn(entry.peek("env_file"));
        let variables = envFiles.length > 0 ? scope.variables : this.#dotEnv(directory, scope.variables, entry.at);
        for (const { value, at } of envFiles.toReversed())
          if (value !== "/dev/null") variables = this.#envFile(value, variables, at);
        const included = this.#loadAll(paths, { directory, variables, chain: scope.chain });
        if (included) model = merge(model, included, this.budget);
      });
    }
    return merge(model, document, this.budget);
  }
}
