import type { LeftOut } from "../types.ts";

const REASONS: Record<LeftOut, string> = {
  held: "it can run code on the host",
  ignored: "git ignores it",
  hidden: "the host's file was hidden from the sandbox",
  git: "of a git directory, only objects, refs, reflogs and the index are applied",
  unsupported: "it is a socket, a pipe or a device, or is too large or too deep",
  "in-use": "the live sandbox still reads it, through a directory that it renamed",
};

/** Why `apply` leaves a change out, as a clause. */
export function describeLeftOut(reason: LeftOut): string {
  return REASONS[reason];
}
