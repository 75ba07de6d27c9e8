import { Transform } from "node:stream";

/** Passes each piece on once `check` has seen it, and fails with what that throws. */
export function checkpoint(check: (piece: Buffer) => void): Transform {
  return new Transform({
    transform(piece: Buffer, _encoding, done) {
      try {
        check(piece);
      } catch (error) {
        return done(error as Error);
      }
      done(null, piece);
    },
  });
}
