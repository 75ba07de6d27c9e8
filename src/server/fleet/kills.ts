import { type KillNotice, noticesSize, readNotices } from "../../sandbox/containment/kill-notice.ts";
import { describeOrder } from "../../sandbox/containment/kill-order.ts";
import type { Hosted } from "./types.ts";

/** What the kill switch has said of sandboxes that the server had put to sleep. */
export class Kills {
  #size = 0;
  #notices: KillNotice[] = [];

  /** It grows with each notice. */
  get count(): number {
    const size = noticesSize();
    if (size !== this.#size) [this.#size, this.#notices] = [size, readNotices()];
    return this.#notices.length;
  }

  /** Why it may not wake, if so. One that its client paused is a saved thing, like a snapshot, and is left alone. */
  against({ parked, started, tenant, agent }: Hosted): string | undefined {
    if (!parked || this.count === 0) return undefined;
    const notice = this.#notices.find(
      (each) =>
        Date.parse(each.time ?? "") >= started && (each.tenant ?? tenant) === tenant && (each.agent ?? agent) === agent,
    );
    return notice && describeOrder(notice);
  }
}
