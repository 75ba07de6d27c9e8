import { spawn } from "node:child_process";
import { readFile, stat } from "node:fs/promises";
import { delimiter } from "node:path";
import { CofferdamError, errnoOf, messageOf } from "../errors.ts";
import { pemCertificates } from "../host-trust.ts";
import { fileOf, type SecretSource } from "../policy/credentials/index.ts";
import { formatDuration, formatSize } from "../policy/units.ts";
import { printable, shellWord } from "../text.ts";

const LARGEST_BYTES = 1024 * 1024;
const COMMAND_TIMEOUT_MS = 30_000;

/** A source as a message names it. A command's arguments are left out: they may hold a secret of their own. */
export function describeSource(source: SecretSource): string {
  if (typeof source !== "string") return `the output of ${shellWord(source.command[0] ?? "")}`;
  return printable(fileOf(source) ?? `$${source.slice("env:".length)}`);
}

/** The text of a small regular file, without a byte order mark. */
export async function readSecretFile(
  path: string,
  { largest = LARGEST_BYTES, fix = "Correct the path, or make the file readable by you" } = {},
): Promise<string> {
  let problem: string;
  try {
    const status = await stat(path);
    if (status.isFile() && status.size <= largest) return new TextDecoder().decode(await readFile(path));
    problem = status.isFile() ? `it is larger than ${formatSize(largest)}` : "it is not a regular file";
  } catch (error) {
    problem = errnoOf(error) === "ENOENT" ? "there is no such file" : printable(messageOf(error));
  }
  throw new CofferdamError("credential", `cannot read ${printable(path)}: ${problem}`, { fix });
}

/** The certificates of a `ca` setting. */
export async function readCa(path: string | undefined): Promise<string[]> {
  if (!path) return [];
  const certificates = pemCertificates(await readSecret(`file:${path}`));
  if (certificates.length > 0) return certificates;
  throw new CofferdamError("credential", `${printable(path)} holds no certificate`, { fix: "Give `ca` a PEM file" });
}

/** What a workspace holds must not decide what runs on the host, and `npm run` puts its programs on PATH. */
function hostEnvironment(): NodeJS.ProcessEnv {
  const path = process.env.PATH?.split(delimiter).filter((entry) => !entry.endsWith("/node_modules/.bin"));
  return { ...process.env, PATH: path?.join(delimiter), PWD: "/" };
}

function runCommand([program = "", ...words]: string[], timeout = COMMAND_TIMEOUT_MS): Promise<string> {
  return new Promise((resolve, reject) => {
    // Its stderr is dropped unread: a script that fails under `set -x` prints the secret there.
    const child = spawn(program, words, {
      cwd: "/",
      env: hostEnvironment(),
      stdio: ["ignore", "pipe", "ignore"],
      detached: true,
    });
    const fail = (problem: string, fix = "Run it yourself to see why; its messages could hold the secret") => {
      clearTimeout(deadline);
      reject(new CofferdamError("credential", `the command ${shellWord(program)} ${problem}`, { fix }));
    };
    const stop = (problem: string, fix: string) => {
      fail(problem, fix);
      child.stdout.destroy();
      try {
        if (child.pid) process.kill(-child.pid, "SIGKILL");
      } catch {
        // The whole group has just ended.
      }
    };
    const deadline = setTimeout(
      () => stop(`gave no answer within ${formatDuration(timeout)}`, "Log in to it first, or raise its `timeout`"),
      timeout,
    );
    const chunks: Buffer[] = [];
    let size = 0;
    child.stdout.on("data", (chunk: Buffer) => {
      chunks.push(chunk);
      size += chunk.length;
      if (size > LARGEST_BYTES)
        stop(`printed more than ${formatSize(LARGEST_BYTES)}`, "Make it print the secret alone");
    });
    child.on("error", (error) => fail(`cannot start (${errnoOf(error)})`, "Install it, or give its absolute path"));
    child.on("close", (code, signal) => {
      if (code !== 0) return fail(signal ? `was ended by ${signal}` : `exited with ${code}`);
      clearTimeout(deadline);
      resolve(new TextDecoder().decode(Buffer.concat(chunks)));
    });
  });
}

function readText(source: SecretSource, env: NodeJS.ProcessEnv): Promise<string> | string {
  if (typeof source !== "string") return runCommand(source.command, source.timeout);
  const file = fileOf(source);
  if (file !== undefined) return readSecretFile(file);
  const name = source.slice("env:".length);
  if (Object.hasOwn(env, name)) return env[name] ?? "";
  throw new CofferdamError("credential", `$${name} is not set`, { fix: `Export ${name} where Cofferdam runs` });
}

/** A source's text, which may have several lines, without the white space around it. */
export async function readSecret(source: SecretSource, env = process.env): Promise<string> {
  const lines = (await readText(source, env)).trim().split(/\r\n?|\n/);
  const text = lines.map((line) => line.trimEnd()).join("\n");
  const refuse = (problem: string, fix: string) =>
    new CofferdamError("credential", `${describeSource(source)} ${problem}`, { fix });
  if (text === "") throw refuse("is empty", "Put the secret there, or remove the credential from the policy");
  if (/[\0\uFFFD]/.test(text)) throw refuse("is not UTF-8 text", "Save it as UTF-8");
  return text;
}
