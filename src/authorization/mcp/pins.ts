/** The tool definitions that a tenant has accepted from one server. A file for each, so that runs need no lock. */
import { createHash, randomUUID } from "node:crypto";
import { linkSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { stateDirectory } from "../../paths.ts";
import { isObject, type JsonObject } from "./json.ts";

const VERSION = 1;
/** A server must not be able to fill the host's disk by listing. */
export const MOST_PINNED = { tools: 4096, bytes: 32 * 1024 ** 2 };

export interface Pin {
  /** Undefined where the file is damaged or of a later version, so that whatever is listed counts as a change. */
  definition?: JsonObject;
  /** Whether a call under it has ever been allowed. */
  called: boolean;
}

export class Pins {
  readonly #directory: string;
  #used: { tools: number; bytes: number } | undefined;

  constructor(tenant: string, server: string) {
    this.#directory = join(stateDirectory(), "mcp", tenant, server);
  }

  #pathOf(tool: string): string {
    return join(this.#directory, `${createHash("sha256").update(JSON.stringify(tool)).digest("hex")}.json`);
  }

  read(tool: string): Pin | undefined {
    try {
      const { version, definition, called } = JSON.parse(readFileSync(this.#pathOf(tool), "utf8"));
      return version === VERSION && isObject(definition) ? { definition, called: called === true } : { called: false };
    } catch (error) {
      return errnoOf(error) === "ENOENT" ? undefined : { called: false };
    }
  }

  /** Pins a tool on first sight, unless another run just has. Gives the pin, or undefined if there is no room. */
  readOrAdd(tool: string, definition: JsonObject): Pin | undefined {
    const known = this.read(tool);
    if (known) return known;
    const used = this.#measure();
    const bytes = used.bytes + Buffer.byteLength(JSON.stringify(definition));
    if (used.tools >= MOST_PINNED.tools || bytes > MOST_PINNED.bytes) return undefined;
    this.#used = { tools: used.tools + 1, bytes };
    this.#write(tool, { definition, called: false }, linkSync);
    return this.read(tool);
  }

  accept(tool: string, definition: JsonObject): void {
    this.#write(tool, { definition, called: true }, renameSync);
  }

  #measure(): { tools: number; bytes: number } {
    if (this.#used) return this.#used;
    mkdirSync(this.#directory, { recursive: true, mode: 0o700 });
    const sizes = readdirSync(this.#directory).map(
      (name) => statSync(join(this.#directory, name), { throwIfNoEntry: false })?.size ?? 0,
    );
    return { tools: sizes.length, bytes: sizes.reduce((sum, size) => sum + size, 0) };
  }

  #write(tool: string, pin: Pin, place: (from: string, to: string) => void): void {
    mkdirSync(this.#directory, { recursive: true, mode: 0o700 });
    const draft = join(this.#directory, `${randomUUID()}.draft`);
    try {
      writeFileSync(draft, JSON.stringify({ version: VERSION, ...pin }), { mode: 0o600 });
      place(draft, this.#pathOf(tool));
    } catch (error) {
      if (errnoOf(error) === "EEXIST") return;
      const fix = "Free some space there, or set COFFERDAM_HOME to a directory that you can write.";
      throw new CofferdamError("run", `cannot pin a tool's definition: ${messageOf(error)}`, { fix, cause: error });
    } finally {
      rmSync(draft, { force: true });
    }
  }
}
