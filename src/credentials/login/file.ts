import { accessSync, constants, realpathSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError, errnoOf, isDiskFull } from "../../errors.ts";
import { printable } from "../../text.ts";
import { writePrivateJson } from "../private-file.ts";
import { readSecretFile } from "../sources.ts";
import { type Format, type Json, objectOf, type Tokens } from "./formats.ts";

/** The program that owns the file may be halfway through writing it. */
const SECOND_LOOK_MS = 100;

function tokenOf(value: unknown): string | undefined {
  return typeof value === "string" && /^[!-~]+$/.test(value) ? value : undefined;
}

/** The user's own login file, which the program outside the sandbox and other runs use too. */
export class LoginFile {
  readonly #path: string;
  readonly #format: Format;

  constructor(path: string, format: Format) {
    this.#path = path;
    this.#format = format;
  }

  async #parse(): Promise<Json | undefined> {
    const text = await readSecretFile(this.#path, { fix: `Log in: ${this.#format.logIn}` });
    try {
      return objectOf(JSON.parse(text));
    } catch {
      // The parser's own message would quote a token.
      return undefined;
    }
  }

  /** An expiry that the file does not give counts as past. */
  async read(): Promise<{ json: Json; tokens: Tokens }> {
    const json = (await this.#parse()) ?? (await sleep(SECOND_LOOK_MS).then(() => this.#parse()));
    const found = this.#format.read(json ?? {});
    const access = tokenOf(found.access);
    if (!json || !access) {
      const problem = json ? "holds no login in this format" : "is not JSON in UTF-8";
      throw new CofferdamError("credential", `${printable(this.#path)} ${problem}`, {
        fix: `Log in: ${this.#format.logIn}`,
      });
    }
    const refresh = tokenOf(found.refresh);
    const expiresAt = Number(found.expiresAt) || (refresh ? 0 : Infinity);
    return { json, tokens: { access, refresh, id: tokenOf(found.id), expiresAt } };
  }

  /** A refresh may spend the old token, so that one whose result cannot be saved would log the user out. */
  checkWritable(): void {
    try {
      const path = realpathSync(this.#path);
      for (const target of [path, dirname(path)]) accessSync(target, constants.W_OK);
    } catch (error) {
      throw new CofferdamError(
        "credential",
        `a refreshed login could not be saved in ${printable(this.#path)} (${errnoOf(error)})`,
        {
          fix: "Make that file and its directory writable",
        },
      );
    }
  }

  /** Keeps the file's other fields, its owner, and a link that leads to it. */
  async save(tokens: Tokens): Promise<void> {
    const { json } = await this.read();
    const path = realpathSync(this.#path);
    const refreshed = this.#format.write(json, tokens);
    try {
      writePrivateJson(path, refreshed, { owner: statSync(path) });
    } catch (error) {
      if (isDiskFull(error)) throw error;
      // The old tokens are spent, and a file that is mounted by itself, as into a container, cannot be replaced.
      writeFileSync(path, `${JSON.stringify(refreshed, null, 2)}\n`);
    }
  }
}
