/** The start of a `git-receive-pack` request, as gitprotocol-pack(5) has it: its commands and push options. */

export interface RefUpdate {
  from: string;
  to: string;
  ref: string;
}

export interface PushRequest {
  updates: RefUpdate[];
  capabilities: Set<string>;
  options: string[];
}

export class MalformedPush extends Error {}

const LONGEST_PACKET = 65_520;
const LONGEST_REF = 1024;
const COMMAND = /^([\da-f]{40}|[\da-f]{64}) ([\da-f]{40}|[\da-f]{64}) (.*)$/is;
/** What git-check-ref-format(1) forbids. A server that tidied such a name would update another ref than was judged. */
const UNFIT = /[\p{Cc} ~^:?*[\\]|\.\.|@\{|\/[./]|\.lock(?:\/|$)|[./]$/u;

function toUpdate(line: string): RefUpdate {
  const [, from, to, ref] = COMMAND.exec(line) ?? [];
  if (!from || to?.length !== from.length) throw new MalformedPush("a command is not OLD NEW REF");
  if (!ref?.startsWith("refs/") || ref.length > LONGEST_REF || UNFIT.test(ref))
    throw new MalformedPush("a command names no valid ref");
  return { from, to, ref };
}

/** A signed push has its commands between the certificate's header and its signature. */
function certified(certificate: string): string[] {
  const [, ...rest] = certificate.split("\n\n");
  const lines = rest.join("\n\n").split("\n");
  const signature = lines.findIndex((line) => line.startsWith("-----BEGIN "));
  // Git takes the last such line for the start of the signature, so nothing after the first may read as a command.
  if (signature < 0 || lines.slice(signature).some((line) => COMMAND.test(line))) {
    throw new MalformedPush("its certificate is not commands followed by one signature");
  }
  return lines.slice(0, signature);
}

/** Reads a request as it arrives, and goes over no packet twice. */
export class PushReader {
  readonly #decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  readonly #request: PushRequest = { updates: [], capabilities: new Set(), options: [] };
  #stage: "commands" | "certificate" | "options" | "done" = "commands";
  #certificate = "";
  #at = 0;

  /** How many bytes it has read. The pack starts there. */
  get size(): number {
    return this.#at;
  }

  /** Takes all the bytes so far. Undefined while it needs more. Throws `MalformedPush`. */
  read(bytes: Buffer): PushRequest | undefined {
    while (this.#stage !== "done") {
      const digits = bytes.toString("latin1", this.#at, this.#at + 4);
      if (digits.length < 4) return undefined;
      const size = /^[\da-f]{4}$/i.test(digits) ? Number.parseInt(digits, 16) : Infinity;
      if (size > LONGEST_PACKET || (size > 0 && size <= 4)) throw new MalformedPush("a packet has no valid length");
      if (bytes.length < this.#at + size) return undefined;
      if (size === 0) this.#flush();
      else this.#packet(this.#decode(bytes.subarray(this.#at + 4, this.#at + size)));
      this.#at += size || 4;
    }
    return this.#request;
  }

  #decode(bytes: Buffer): string {
    try {
      return this.#decoder.decode(bytes);
    } catch {
      throw new MalformedPush("a packet is not UTF-8");
    }
  }

  #flush(): void {
    const { updates, capabilities } = this.#request;
    if (this.#stage === "certificate") throw new MalformedPush("its certificate has no end");
    const hasOptions = this.#stage === "commands" && updates.length > 0 && capabilities.has("push-options");
    this.#stage = hasOptions ? "options" : "done";
  }

  #packet(text: string): void {
    const { updates, capabilities, options } = this.#request;
    const line = text.replace(/\n$/, "");
    if (this.#stage === "options") return void options.push(line);
    if (this.#stage === "certificate") return void this.#certify(text);
    if (/^shallow [\da-f]{40,64}$/i.test(line)) return;
    const [command = "", wanted, extra] = line.split("\0");
    if (extra !== undefined) throw new MalformedPush("a command has two lists of capabilities");
    for (const name of wanted?.split(/\s/) ?? []) capabilities.add(name.split("=", 1)[0] as string);
    if (command !== "push-cert") updates.push(toUpdate(command));
    else if (this.#certificate) throw new MalformedPush("it has two certificates");
    else this.#stage = "certificate";
  }

  #certify(text: string): void {
    if (text.includes("\0")) throw new MalformedPush("its certificate holds a NUL");
    if (text !== "push-cert-end\n") this.#certificate += text;
    else {
      for (const line of certified(this.#certificate)) this.#request.updates.push(toUpdate(line));
      this.#stage = "commands";
    }
  }
}
