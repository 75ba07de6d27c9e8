/**
 * Finds the toolchains that the host's PATH names outside the system directories. Only a recognised layout is shown,
 * and only its program directories: a directory such as ~/bin is as likely to hold a secret as the rest of the home.
 */
import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";
import { isWithin } from "../paths.ts";
import { findProgram, hostPath, isExecutable, leadsThrough, SYSTEM_PATH } from "../programs.ts";
import { SYSTEM_DIRECTORIES } from "./tree.ts";

export interface Toolchains {
  /** To show read-only at their own paths. None lies in another. */
  paths: string[];
  /** PATH and the variables by which version managers find their files. */
  env: Record<string, string>;
}

const PREFIX_PARTS = ["bin", "lib", "lib64", "libexec", "include", "share"];
const MANAGER_PARTS = ["bin", "shims", "libexec", "versions", "version", "plugins", "installs", "pyenv.d", "rbenv.d"];

const has = (directory: string, name: string) => existsSync(`${directory}/${name}`);
const below = (directory: string, names: string[]) => names.map((name) => `${directory}/${name}`);
const hasPython = (prefix: string) =>
  has(prefix, "bin/python3") &&
  has(prefix, "lib") &&
  readdirSync(join(prefix, "lib")).some((name) => /^python3/.test(name));

/** The parts of the toolchain whose programs are in `bin`, or none. */
function recognise(bin: string): string[] {
  const prefix = dirname(bin);
  const name = basename(prefix);
  if (bin.startsWith("/nix/store/")) return ["/nix/store"];
  // These prefixes hold much besides programs.
  if (prefix === "/" || name === ".local" || isWithin(homedir(), prefix)) return [];
  if (has(prefix, "shims") && (has(prefix, "versions") || has(prefix, "installs"))) return below(prefix, MANAGER_PARTS);
  if (basename(bin) !== "bin") return [];
  if (has(bin, "rustup")) return [bin, ...below(rustupHome(), ["toolchains", "settings.toml"])];
  if (has(bin, "volta-shim"))
    return [bin, ...below(prefix, ["tools", ...readdirSync(prefix).filter((entry) => entry.startsWith("layout.v"))])];
  if (has(prefix, "pkg/tool")) return [prefix];
  if (has(bin, "java") && has(prefix, "release")) return [prefix];
  if (has(bin, "m2.conf")) return below(prefix, ["bin", "boot", "lib", "conf/logging"]);
  if (has(prefix, "Cellar")) return below(prefix, [...PREFIX_PARTS, "Cellar", "opt", "sbin"]);
  if (has(prefix, "pyvenv.cfg")) return [...below(prefix, [...PREFIX_PARTS, "pyvenv.cfg"]), ...interpreterOf(prefix)];
  if ([".bun", ".deno"].includes(name)) return [bin, join(prefix, "install/global/node_modules")];
  const isPrefix = ["lib/node_modules", "conda-meta", "lib/ruby", "bin/gradle"].some((marker) => has(prefix, marker));
  return isPrefix || hasPython(prefix) ? below(prefix, PREFIX_PARTS) : [];
}

function rustupHome(): string {
  return resolve(process.env.RUSTUP_HOME ?? join(homedir(), ".rustup"));
}

/** A virtual environment can lie in the workspace, so what it names counts only if that is a Python's own prefix. */
function interpreterOf(environment: string): string[] {
  const bin = /^home *= *(\/.*?)\s*$/m.exec(readFileSync(join(environment, "pyvenv.cfg"), "utf8"))?.[1];
  const prefix = dirname(resolve(bin ?? "/"));
  return hasPython(prefix) && !has(prefix, "pyvenv.cfg") ? recognise(join(prefix, "bin")) : [];
}

function partsOf(bin: string): string[] {
  try {
    // Version managers put a link on PATH: the programs may name their files by either path.
    return [...new Set([bin, realpathSync.native(bin)])].flatMap(recognise);
  } catch {
    // PATH often names directories that are gone, or that are another user's.
    return [];
  }
}

/** The program that the user asked to run is shown wherever it is, with the package that it belongs to. */
function commandParts(program: string): string[] {
  const real = realpathSync.native(program);
  const modules = /^.*?\/node_modules(?=\/)/.exec(real)?.[0];
  return [program, real, ...(modules ? [modules] : partsOf(dirname(real)))];
}

export function findToolchains(workspace: string, command?: string): Toolchains {
  const isSystem = (path: string) => SYSTEM_DIRECTORIES.some((directory) => isWithin(path, directory));
  const entries = hostPath();
  const wanted = [...new Set(entries)].filter((entry) => !isSystem(entry)).flatMap(partsOf);
  const program =
    command && (isAbsolute(command) ? resolve(command) : !command.includes("/") && findProgram(command, entries));
  // A link in the workspace must not choose what is shown, by whichever path the workspace is reached.
  const named = program && isExecutable(program) && !leadsThrough(program, workspace) ? commandParts(program) : [];
  const paths: string[] = [];
  for (const path of new Set([...wanted, ...named].sort())) {
    const isShown = isSystem(path) || [workspace, ...paths].some((directory) => isWithin(path, directory));
    if (!isShown && existsSync(path) && !leadsThrough(path, workspace)) paths.push(path);
  }
  const isVisible = (entry: string) =>
    isSystem(entry) ||
    isWithin(entry, workspace) ||
    paths.some((path) => isWithin(entry, path) || dirname(path) === entry);
  const env: Toolchains["env"] = { PATH: [...new Set([...entries.filter(isVisible), ...SYSTEM_PATH])].join(":") };
  for (const name of ["RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT", "VOLTA_HOME"]) {
    const value = process.env[name];
    if (value && isAbsolute(value) && isVisible(resolve(value))) env[name] = value;
  }
  return { paths, env };
}
