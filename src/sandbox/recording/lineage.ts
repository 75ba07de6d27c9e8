/** Which program descends from which, and so which `exec` event is the cause of what a process does. */

import type { EventInput } from "../../evidence/events.ts";
import type { Observation } from "../../isolation/index.ts";
import { Recent } from "../../recent.ts";
import type { Acting } from "../types.ts";

/** An image that is forgotten leaves its descendants to the program that Cofferdam started. */
const MOST_KEPT = { images: 20_000, requests: 20_000, destinations: 4096 };
/** So that a program that replaces itself without end holds no more memory than that. */
const DEEPEST = 32;
/** A call to connect that leads to no connection is forgotten after this long. */
const CLAIM_LASTS_MS = 2000;

/** One program, as started by one exec. */
export interface Image {
  program?: string;
  parent?: Image;
  depth: number;
  /** Its event, once that is in the log. */
  seq?: number;
  /** Its event, while a flood keeps that out of the log. */
  unwritten?: EventInput;
  /** Shared by all that descend from one request. */
  acting?: Acting;
}

function commonAncestor(one: Image | undefined, other: Image | undefined): Image | undefined {
  while (one && other && one !== other) {
    if (one.depth > other.depth) one = one.parent;
    else other = other.parent;
  }
  return one && other;
}

export class Lineage {
  readonly #requests = new Recent<number, Image>(MOST_KEPT.requests);
  readonly #images = new Recent<number, Image>(MOST_KEPT.images);
  readonly #claims = new Recent<string, { image?: Image; open: number; time: number }>(MOST_KEPT.destinations);

  /** `seq` is undefined for Cofferdam's own helper. */
  request(id: number, seq: number | undefined, acting?: Acting): void {
    this.#requests.set(id, { seq, depth: 0, acting });
  }

  /** Undefined for a process that an earlier run started. */
  of({ request, image }: Observation): Image | undefined {
    return this.#images.get(image) ?? this.#requests.get(request);
  }

  /** Gives the new image, unless this is the very exec that Cofferdam asked for, which has its event already. */
  start(exec: Observation, program: string): Image | undefined {
    const requested = this.#requests.get(exec.request);
    if (requested && exec.image === 0 && requested.program === undefined) {
      requested.program = program;
      return undefined;
    }
    const caller = this.of(exec);
    const parent = caller && caller.depth >= DEEPEST ? caller.parent : caller;
    const image = { program, parent, depth: (parent?.depth ?? 0) + 1, acting: parent?.acting };
    this.#images.set(exec.number, image);
    return image;
  }

  /** Neither kernel says which port a connection will come from. So those made at once go to a common ancestor. */
  claim(destination: string, image: Image | undefined): void {
    const earlier = this.#fresh(destination);
    const shared = earlier?.open ? commonAncestor(earlier.image, image) : image;
    this.#claims.set(destination, { image: shared, open: (earlier?.open ?? 0) + 1, time: performance.now() });
  }

  /** Who made the connection that has arrived, if anyone is known to have. */
  redeem(destination: string): Image | undefined {
    const claim = this.#fresh(destination);
    if (!claim?.open) return undefined;
    claim.open--;
    return claim.image;
  }

  #fresh(destination: string) {
    const claim = this.#claims.get(destination);
    return claim && performance.now() - claim.time < CLAIM_LASTS_MS ? claim : undefined;
  }
}
