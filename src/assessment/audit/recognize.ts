/** Tells what each file is, and hands it to its reader. In a walk, a file that is none of ours leaves no trace. */
import { createReadStream } from "node:fs";
import { dirname } from "node:path";
import { decode, type Files, readStart, type Source, tooLarge } from "./files.ts";
import { MOST_BYTES } from "./limits.ts";
import { Unreadable, type Workload } from "./model.ts";
import {
  isComposeName,
  isDevContainerName,
  isGitLabName,
  isKustomizationName,
  isOursByName,
  isPolicyName,
  isWorkflow,
  type Syntax,
  syntaxOf,
} from "./names.ts";
import { type ComposeFile, composeFile, isDefaultName, looksLikeCompose } from "./readers/compose/index.ts";
import { isInspected, readInspected } from "./readers/docker/inspect.ts";
import { isKubernetes, type KubernetesObject, objectsIn } from "./readers/kubernetes/objects.ts";
import { readOci } from "./readers/oci.ts";
import { mayStartContainer } from "./readers/shell/mentions.ts";
import type { Node, Parsed } from "./syntax/tree.ts";
import { parseYaml } from "./syntax/yaml.ts";
import { isStream } from "./walk.ts";

/** What has been read, and what can be judged only once every file has been. */
export interface Harvest {
  files: Files;
  /** Under `--pss`, nothing else is read. */
  onlyKubernetes: boolean;
  workloads: Workload[];
  objects: KubernetesObject[];
  compose: ComposeFile[];
  usedByDevContainers: Set<string>;
}

const key = (names: string) => new RegExp(`\\b(${names})["']?[ \\t]{0,40}:`);
/** A text with none of these is not parsed. An escaped letter could spell any of them. */
const WORTH_PARSING = new RegExp(
  `${key("kind|services|include|HostConfig|ociVersion|runArgs|dockerComposeFile|features|containers?|profile|isolation|egress|mounts|credentials|limits|preset|workspace").source}|\\bversion"?: ?1\\b(?!\\.)|\\\\(x|u00|U0{6})[4-7]`,
);
/** A text with one of these is ours even if it cannot be parsed. */
const SURELY_OURS = key(
  "HostConfig|ociVersion|runArgs|dockerComposeFile|mcpServers|containers|privileged|hostPath|securityContext|cap_add",
);
const KIND = /\bkind["']?[ \t]{0,40}:[ \t]{0,40}["']?(\w*)/g;
const RELEVANT_KIND =
  /^(|Pod|PodTemplate|Deployment|\w+Set|\w*Job|ReplicationController|Sandbox\w*|\w*List|\w*Role\w*|NetworkPolicy|PersistentVolume)$/;
const NAMES_ENGINE = /command["']?\s{0,40}[:=][\s[]{0,80}["'](docker|podman)["']/;
const TEMPLATED = /(^|[^$])\{\{|\{%/;

function isOursThoughBroken(path: string, text: string): boolean {
  if (isOursByName(path) || SURELY_OURS.test(text) || /(docker|podman) (run|create) /.test(text)) return true;
  if (NAMES_ENGINE.test(text)) return true;
  if (/^services:/m.test(text) && key("image|build").test(text)) return true;
  if (isWorkflow(path)) return key("container|services").test(text);
  const kinds = [...text.matchAll(KIND)].map(([, kind = ""]) => kind);
  if (!TEMPLATED.test(text))
    return key("apiVersion").test(text) || kinds.some((kind) => kind && RELEVANT_KIND.test(kind));
  if (kinds.length === 0) return /(^|\/)templates\//.test(path) && /^\{\{-? ?(include|template) /m.test(text);
  return key("apiVersion").test(text) && kinds.some((kind) => RELEVANT_KIND.test(kind));
}

async function readStream(path: string): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of /^(-|\/dev\/stdin)$/.test(path) ? process.stdin : createReadStream(path)) {
    size += chunk.length;
    if (size > MOST_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  return decode(Buffer.concat(chunks));
}

async function parseText(text: string, path: string, syntax: Syntax): Promise<Parsed> {
  if (syntax === "toml") return (await import("./syntax/toml.ts")).parseToml(text, path);
  if (syntax === "json" || /^\s*(\[?\s*\{\s*"|\/[/*])/.test(text.slice(0, 200))) {
    try {
      return (await import("./syntax/json.ts")).parseJson(text, path);
    } catch (error) {
      // YAML's flow style starts the same way.
      if (syntax === "json") throw error;
    }
  }
  return parseYaml(text, path);
}

async function newShell({ path, tree }: Source, files: Files) {
  return new (await import("./readers/shell/script.ts")).Shell({ files, tree, directory: dirname(path) });
}

/** Says whether the documents are of a format that we read. */
async function readDocuments(documents: Node[], source: Source, text: string, harvest: Harvest): Promise<boolean> {
  const { files } = harvest;
  const { path, named } = source;
  const [first] = documents;
  const add = (workloads: Workload[]) => {
    for (const workload of workloads) harvest.workloads.push(workload);
    return true;
  };
  const objects = documents.flatMap((document) => document.oneOrMore);
  if (objects.some(isKubernetes)) {
    for (const object of objects) {
      files.attempt(path, () => {
        if (!isKubernetes(object)) throw new Unreadable("a document has no apiVersion or no kind", object.at);
        for (const found of objectsIn(object)) harvest.objects.push(found);
      });
    }
    return true;
  }
  if (!first || harvest.onlyKubernetes) return false;
  // Kustomize lets its own file leave out the kind.
  if (isKustomizationName(path) && first.isMap) return harvest.objects.push(...objectsIn(first, "Kustomization")) > 0;
  const isPipeline =
    isWorkflow(path) ||
    isGitLabName(path) ||
    first.peek("jobs").children.some((job) => ["runs-on", "steps", "container"].some((name) => job.peek(name).exists));
  if (
    !isPipeline &&
    (documents.some(looksLikeCompose) ||
      (named && first.peek("services").isMap) ||
      (isComposeName(path) && ["services", "include", "volumes", "networks"].some((name) => first.peek(name).exists)))
  ) {
    harvest.compose.push(composeFile(source, text, documents));
    return true;
  }
  if (objects.some(isInspected)) return add(readInspected(objects));
  if (first.peek("ociVersion").exists && ["process", "root", "linux"].some((name) => first.peek(name).exists))
    return add(documents.map(readOci));
  if (
    isDevContainerName(path) ||
    /\bdevcontainer|"(runArgs|dockerComposeFile|features|capAdd|workspaceMount)"/.test(text)
  ) {
    const { looksLikeDevContainer, readDevContainer } = await import("./readers/devcontainer.ts");
    if (isDevContainerName(path) || looksLikeDevContainer(first))
      return add(readDevContainer(first, source, files, harvest.usedByDevContainers));
  }
  const { looksLikePolicy, readPolicy } = await import("./readers/policy.ts");
  if (isPolicyName(path) || looksLikePolicy(first)) return add([readPolicy(first, text)]);

  const isKnown =
    isPipeline ||
    ["mcpServers", "mcp_servers", "servers", "mcp", "context_servers", "scripts"].some(
      (name) => first.peek(name).isMap,
    );
  if (
    !mayStartContainer(text) &&
    !(key("container|services").test(text) && (isPipeline || first.peek("resources").exists))
  )
    return named && isKnown;
  const [shell, { readCommands }] = [await newShell(source, files), await import("./readers/commands.ts")];
  for (const document of documents) readCommands(document, shell);
  return add(shell.workloads) && (shell.workloads.length > 0 || (named && isKnown));
}

async function readText(text: string, syntax: Syntax, source: Source, harvest: Harvest): Promise<boolean> {
  const { path, named } = source;
  if (harvest.onlyKubernetes || !mayStartContainer(text)) return named && !harvest.onlyKubernetes;
  const shell = await newShell(source, harvest.files);
  const documents = await import("./readers/shell/documents.ts");
  const start = { file: path, line: 1 };
  if (syntax === "markdown") documents.readMarkdown(shell, text, path);
  else if (syntax === "make") documents.readMakefile(shell, text, path);
  else if (syntax === "lines")
    (await import("./readers/shell/lines.ts")).readLines(
      shell,
      text.replace(/^Exec\w+=[-@+!]*/gm, "").split("\n"),
      start,
    );
  else {
    const fault = shell.read(text, start);
    if (fault) harvest.files.refuse(path, new Unreadable("not valid shell", fault));
  }
  for (const workload of shell.workloads) harvest.workloads.push(workload);
  return named || shell.workloads.length > 0;
}

async function understand(text: string, source: Source, harvest: Harvest): Promise<boolean> {
  const { path, named } = source;
  let syntax = syntaxOf(path) ?? "unknown";
  if (text.includes("\0") && (named || isOursByName(path))) throw new Unreadable("it is not text. Save it as UTF-8");
  if (syntax === "unknown" && (SHEBANG.test(text) || /^(sudo )?(docker|podman) /m.test(text))) {
    if (!/^(apiVersion|kind|services|jobs):/m.test(text) || SHEBANG.test(text)) syntax = "shell";
  }
  if (!["yaml", "json", "toml", "unknown"].includes(syntax)) return readText(text, syntax, source, harvest);
  const isPromising =
    syntax !== "toml" && (WORTH_PARSING.test(text) || isKustomizationName(path) || isOursThoughBroken(path, text));
  if (!named && !isPromising && !mayStartContainer(text)) return false;
  let parsed: Parsed;
  try {
    parsed = await parseText(text, path, syntax);
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    if (!named && !isOursThoughBroken(path, text)) return false;
    if (!named && harvest.onlyKubernetes && !key("apiVersion|kind").test(text)) return false;
    if (syntax === "json" || !TEMPLATED.test(text) || /nested|expands/.test(error.message)) throw error;
    throw new Unreadable("it is a template. Audit what it renders: helm template CHART | cofferdam audit -", error.at);
  }
  if (await readDocuments(parsed.documents, source, text, harvest)) return true;
  const isMisshapen = parsed.documents.some(
    (document) => document.peek("apiVersion").exists && document.peek("spec").exists,
  );
  if (isMisshapen) throw new Unreadable("a document has no kind");
  if (!harvest.onlyKubernetes && isDefaultName(path) && !parsed.documents[0]?.isList)
    throw new Unreadable('it has no "services"');
  if (!harvest.onlyKubernetes && (isPolicyName(path) || isDevContainerName(path))) throw new Unreadable("it is empty");
  return false;
}

const SHEBANG = /^#![^\n]{0,100}\b(ba|da|z|k|a)?sh\b/;

export async function readSource(source: Source, harvest: Harvest): Promise<void> {
  const { path, named } = source;
  const { files } = harvest;
  const syntax = syntaxOf(path);
  try {
    if (!named && syntax === "unknown" && !SHEBANG.test(readStart(path, 128).text)) return;
    const { text, size } = isStream(path) ? { text: await readStream(path), size: 0 } : readStart(path, MOST_BYTES);
    if (size > MOST_BYTES) {
      // Data sets and lock files come as huge JSON. Ours show what they are in their first lines.
      if (!named && syntax === "json" && !isOursThoughBroken(path, text)) return;
      throw tooLarge();
    }
    if (await understand(text, source, harvest)) files.accept(path, text);
    else if (named) {
      const expected = harvest.onlyKubernetes
        ? "Kubernetes, which is all that --pss applies to"
        : "in a format that audit reads";
      throw new Unreadable(text.trim() ? `it is not ${expected}` : "it is empty");
    }
  } catch (error) {
    files.refuse(path, error);
  }
}
