/** Commands inside settings: MCP servers, CI steps and job containers, task runners and package scripts. */

import { newWorkload, type Workload, type Written } from "../model.ts";
import { isGitLabName } from "../names.ts";
import { addVariable, splitAssignment } from "../secrets.ts";
import type { Node } from "../syntax/tree.ts";
import { editorVariables, unknown } from "../values.ts";
import { applyFlags } from "./docker/flags.ts";
import { addMount, isOpen, parseVolume } from "./docker/settings.ts";
import { readLines } from "./shell/lines.ts";
import { mayStartContainer } from "./shell/mentions.ts";
import type { Shell } from "./shell/script.ts";

const SCRIPT_KEY =
  /^(run|(before_|after_|inline)?scripts?|(before_)?install|commands?|cmds?|shell|bash|sh|entry|\w+Command)$/i;

/** GitHub fills in its `${{ … }}` before any shell sees the text. */
function expressions(text: string, spell: (name: string) => string): string {
  return text.replace(/\$\{\{(.{0,500}?)\}\}/g, (_, inner: string) => {
    const name = inner.trim();
    if (name === "github.workspace") return ".";
    if (name === "runner.temp") return "/tmp";
    return spell(
      name
        .replace(/^env\./, "")
        .replace(/\W+/g, "_")
        .replace(/^\d/, "_"),
    );
  });
}

const forShell = (text: string) => expressions(text, (name) => `\${${name}}`);

function readScript(node: Node, shell: Shell): void {
  const text = forShell(node.script ?? node.text);
  const count = shell.workloads.length;
  if (!shell.read(text, node.at)) return;
  // A step may be written for another shell.
  shell.workloads.length = count;
  readLines(shell, text.split("\n"), node.at);
}

/** `{ command: "docker", args: […], env: {…} }`, or the whole command as a list. */
function readProgram(settings: Node, shell: Shell): void {
  const parts = [
    settings.peek("command").or(settings.peek("path")).or(settings.peek("cmd")),
    settings.peek("args"),
  ].flatMap((node) => node.oneOrMore);
  if (parts.some(({ scalar }) => scalar === undefined)) return;
  const words = parts.map(({ text, at }) => ({ value: editorVariables(text), at }));
  const [program] = words;
  // Some clients split the command themselves.
  if (program && /^(sudo )?(docker|podman) /.test(program.value)) {
    words.splice(0, 1, ...program.value.split(/ +/).map((value) => ({ value, at: program.at })));
  }
  shell.run(words);
}

function readJobContainer(name: string, container: Node, shell: Shell): Workload {
  const workload = newWorkload(name, "docker", container.at);
  const filled = ({ text, at }: Node): Written => ({ value: expressions(text, unknown), at });
  if (!container.isMap) {
    if (/fromJson/i.test(container.text)) isOpen(workload, filled(container), "The container", "high");
    return workload;
  }
  const options = container.get("options");
  applyFlags(workload, shell.split(forShell(options.script ?? options.text), options.at), shell.engine);
  for (const volume of container.get("volumes").oneOrMore)
    addMount(workload, parseVolume(filled(volume)), `${container.at.file}:${name.split(" ")[0]}`);
  for (const [key, value] of container.get("env").isMap ? container.get("env").entries : [])
    addVariable(workload, key, filled(value).value, value.at);
  return workload;
}

/** GitHub Actions and Azure Pipelines hand their options to `docker create`. GitLab leaves them to the runner. */
function readJobContainers(document: Node, shell: Shell): void {
  const add = (name: string, container: Node) => {
    const workload =
      container.exists && shell.engine.files.attempt(container.at.file, () => readJobContainer(name, container, shell));
    if (workload) shell.workloads.push(workload);
  };
  const jobs = document.peek("jobs");
  for (const [name, job] of jobs.isMap ? jobs.entries : []) {
    shell.scoped([document.peek("env"), job.peek("env")].flatMap(variablesIn), () => {
      add(name, job.peek("container"));
      for (const [service, container] of job.peek("services").isMap ? job.get("services").entries : [])
        add(`${name} ${service}`, container);
    });
  }
  for (const container of document.peek("resources", "containers").children)
    add(container.peek("container").scalar ?? "container", container);
  if (!isGitLabName(document.at.file)) return;
  for (const service of [document, ...document.children].flatMap((job) => job.peek("services").children)) {
    const image = service.peek("name").or(service);
    // It cannot start on a runner that is not privileged.
    if (/dind/.test(image.scalar ?? ""))
      shell.workloads.push({ ...newWorkload(image.text, "docker", service.at), privileged: image.at });
  }
}

function variablesIn(node: Node): [string, Written][] {
  const pairs = node.isMap
    ? [...node.entries].map(([name, { scalar, at }]) => ({ pair: [name, scalar], at }))
    : node.children.map(({ scalar = "", at }) => ({ pair: splitAssignment(scalar), at }));
  return pairs.flatMap(({ pair: [name = "", value], at }) =>
    value === undefined ? [] : [[name, { value: editorVariables(expressions(value, unknown)), at }]],
  );
}

function visit(node: Node, isScript: boolean, shell: Shell): void {
  if (node.scalar !== undefined) {
    if (isScript && (mayStartContainer(node.scalar) || /^(export )?\w+=|\$/.test(node.scalar))) readScript(node, shell);
    return;
  }
  if (!node.isMap) {
    // A list is a script's lines, or one command's words.
    if (
      isScript &&
      /^[^\s=]+$/.test(node.children[0]?.scalar ?? "") &&
      node.children.some(({ scalar }) => /^(run|create|-c)$/.test(scalar ?? ""))
    ) {
      shell.run(node.children.map(({ scalar = "", at }) => ({ value: editorVariables(scalar), at })));
    } else for (const item of node.children) visit(item, isScript, shell);
    return;
  }
  const isProgram = node.peek("command").isList
    ? /^\S+$/.test(node.get("command").items[0]?.scalar ?? "")
    : node.peek("args").isList;
  shell.scoped(
    ["env", "variables", "environment"].flatMap((key) => variablesIn(node.get(key))),
    () => {
      if (isProgram) readProgram(node, shell);
      for (const [key, value] of node.entries) {
        const isOwn = isProgram && !value.isMap && /^(command|cmd|args)$/.test(key);
        if (!isOwn)
          visit(value, SCRIPT_KEY.test(key) || (isScript && !/^(name|desc\w*|summary|env\w*|if)$/.test(key)), shell);
      }
    },
  );
}

export function readCommands(document: Node, shell: Shell): void {
  readJobContainers(document, shell);
  visit(document, false, shell);
}
