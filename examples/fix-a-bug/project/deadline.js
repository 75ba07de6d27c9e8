import ms from "ms";

/** The time at which something that starts at `start` and lasts `duration`, such as "2h", ends. */
export function deadline(start, duration) {
  return new Date(start.getTime() - ms(duration));
}
