/** Brings the short and long spellings of a service to one, and lays one definition over another as Compose does. */
import { join } from "node:path";
import type { Budget } from "../../limits.ts";
import { splitAssignment } from "../../secrets.ts";
import { Node } from "../../syntax/tree.ts";
import { startsUnknown } from "../../values.ts";
import { parseVolume } from "../docker/settings.ts";

/** Lists that replace the earlier one. All others add to it. */
const REPLACED = ["command", "entrypoint", "test"];

export function merge(base: Node | undefined, over: Node, budget: Budget, key = ""): Node {
  if (!base || over.tag === "!reset" || over.tag === "!override") return over;
  if (!over.exists) return base;
  budget.spend(base.children.length + 1, over.at);
  if (base.isList && over.isList && !REPLACED.includes(key)) return new Node(base.at, [...base.items, ...over.items]);
  if (!base.isMap || !over.isMap) return over;
  const entries = new Map(base.entries);
  for (const [name, value] of over.entries) entries.set(name, merge(entries.get(name), value, budget, name));
  return new Node(base.at, entries);
}

/** Empties what is tagged `!reset`. The tag stays, to empty the same key of an earlier file. */
export function withResets(node: Node): Node {
  const { at, tag } = node;
  if (tag === "!reset") return new Node(at, undefined, tag);
  if (node.isList) return new Node(at, node.items.filter((item) => item.tag !== "!reset").map(withResets), tag);
  return node.isMap
    ? new Node(at, new Map([...node.entries].map(([key, value]) => [key, withResets(value)])), tag)
    : node;
}

export function withEntries(node: Node, changes: Record<string, Node>): Node {
  const changed = Object.entries(changes).filter(([, value]) => value.exists);
  return new Node(node.at, new Map([...node.entries, ...changed]), node.tag);
}

/** A path of a file in `directory`, as seen from the project's own. */
export function rebase(path: string, directory: string): string {
  if (!path || /^([/~\\]|[a-z]:)/i.test(path) || startsUnknown(path)) return path;
  const joined = join(directory, path);
  return /^(\/|\.\.?(\/|$))/.test(joined) ? joined : `./${joined}`;
}

function longVolume(volume: Node, directory: string): Node {
  const text = (value: string) => new Node(volume.at, value);
  let long = volume;
  if (!volume.isMap) {
    const { type, source, target, readOnly } = parseVolume(volume.written);
    const fields = { type: text(type), source: text(source), target: text(target), read_only: text(String(readOnly)) };
    long = new Node(volume.at, new Map(Object.entries(fields)));
  }
  const source = long.get("source");
  return long.get("type").text === "bind"
    ? withEntries(long, { source: new Node(source.at, rebase(source.text, directory)) })
    : long;
}

/** `directory` is where its relative paths start, as seen from the project's own. `passed` gives a bare variable's value. */
export function canonical(service: Node, directory: string, passed: (name: string) => string): Node {
  const list = (key: string, change: (item: Node) => Node) => {
    const node = service.get(key);
    return new Node(node.at, node.exists ? node.oneOrMore.map(change) : undefined, node.tag);
  };
  const map = (key: string, fill: (name: string) => string | Map<string, Node>) => {
    const node = service.get(key);
    const pairs = node.isList
      ? node.items.map((item) => {
          const [name, value] = splitAssignment(item.text);
          return [name, new Node(item.at, value)] as const;
        })
      : [...node.entries];
    const filled = pairs.map(
      ([name, value]) => [name, value.exists || value.tag ? value : new Node(value.at, fill(name))] as const,
    );
    return new Node(node.at, node.exists ? new Map(filled) : undefined, node.tag);
  };
  return withEntries(service, {
    environment: map("environment", passed),
    networks: map("networks", () => new Map()),
    volumes: list("volumes", (volume) => longVolume(volume, directory)),
    env_file: list("env_file", (file) => {
      const path = file.isMap ? file.get("path") : file;
      return withEntries(file.isMap ? file : new Node(file.at), {
        path: new Node(path.at, rebase(path.text, directory)),
      });
    }),
  });
}
