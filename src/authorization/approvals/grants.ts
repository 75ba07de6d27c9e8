import type { Answer } from "./answer.ts";
import type { Via } from "./types.ts";

/** What is left of an approval that was widened. */
export interface Grant {
  /** The approval that made it, and that one's event. */
  id: string;
  seq: number;
  by?: string;
  via: Via;
  left: number;
  until: number;
}

/** Each covers one digest, so the same action to the byte, and ends with its run. */
export class Grants {
  readonly #byDigest = new Map<string, Grant>();

  /** The approved action has had the first use. */
  add(digest: string, { uses, span, by }: Answer, origin: Pick<Grant, "id" | "seq" | "via">): void {
    const left = (uses ?? (span === undefined ? 1 : Infinity)) - 1;
    if (left > 0) this.#byDigest.set(digest, { ...origin, by, left, until: Date.now() + (span ?? Infinity) });
  }

  use(digest: string): Grant | undefined {
    const grant = this.#byDigest.get(digest);
    if (!grant) return undefined;
    const valid = Date.now() < grant.until;
    if (!valid || --grant.left === 0) this.#byDigest.delete(digest);
    return valid ? grant : undefined;
  }
}
