/** Reads a block of shell commands: against the command line's own grammar, and into a script. */
import { parse } from "unbash";
import { program } from "../../src/cli/program.ts";

/** Parses as the command would, and does nothing. */
export async function parseCommand(words: string[]) {
  const disarm = (command) => {
    command.exitOverride().configureOutput({ outputError() {}, writeErr() {} });
    if (command.commands.length === 0 || command.options.length > 0) command.action(() => {});
    for (const below of command.commands) disarm(below);
    return command;
  };
  await disarm(program(words[0])).parseAsync(words, { from: "user" });
}

/** The arguments of each call of `cofferdam`, however deep it lies. A synopsis loses its brackets. */
export function callsIn(text: string): string[][] {
  const script = parse(text.replace(/\[(--[^\]]+)\]/g, "$1"));
  if (script.errors?.length) throw new Error(script.errors[0].message);
  const calls = [];
  JSON.stringify(script, (_, node) => {
    if (node?.type !== "Command") return node;
    const words = [node.name, ...node.suffix].filter((word) => word?.type === "Word").map((word) => word.value);
    const start = ["sudo", "npx", "cofferdam"].includes(words[0]) ? words.indexOf("cofferdam") : -1;
    if (start >= 0) calls.push(words.slice(start + 1));
    return node;
  });
  return calls;
}

/** Each option is keyed by a piece of the commands that it concerns. See examples.ts. */
export function scriptOf(text: string, { leave = {}, exits = {}, stays = {} }) {
  const commands = parse(text).commands.map(({ pos, end }) => text.slice(pos, end));
  for (const piece of Object.keys({ ...leave, ...exits, ...stays })) {
    if (!commands.some((command) => command.includes(piece))) throw new Error(`no command holds "${piece}"`);
  }
  const lines = commands.map((command) => {
    const its = (option) => Object.entries(option).find(([piece]) => command.includes(piece))?.[1];
    if (its(leave)) return "";
    if (its(stays)) return `${command.replace(/&$/, "")} &\nawait ${its(stays)}`;
    return its(exits) ? `code=0; ${command} || code=$?; test $code = ${its(exits)}` : command;
  });
  return lines.join("\n");
}
