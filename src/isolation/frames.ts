/** The guest's protocol: a header of three little-endian words (type, process id, size), then the payload. */

/** native/guest/guest.h has the same numbers. */
export const Frame = {
  /** From the guest: it is confined and takes requests. */
  ready: 0,
  /** To the guest: words for the directory, columns, rows, separate errors, argument count, arguments, environment. */
  spawn: 1,
  /** To the guest. An empty one ends the input. */
  input: 2,
  output: 3,
  errors: 4,
  /** From the guest, after the last output: the code that a shell would give. */
  exit: 5,
  /** Either way: a stream's frame type, and how many more of its bytes the sender will take. */
  credit: 6,
  signal: 7,
  /** Columns, then rows. */
  resize: 8,
  /** From the guest, once: the sandbox has as many processes and threads as it may. */
  full: 9,
  /** To the guest: send nothing more. It answers with the same type, and with what would keep it from being saved. */
  hold: 10,
  /** To the guest: go on. It answers with `ready`. */
  release: 11,
  /** As `release`, from a new supervisor. Earlier processes run on, and their output is dropped. */
  reset: 12,
  /** To the guest: a note to keep with the next process. From the guest: that process's id inside, a space, and the note. */
  label: 13,
  /** To the guest: give this id to a labelled process of an earlier supervisor. It answers with `label`, or else `exit`. */
  adopt: 14,
} as const;

/** Of these frames and the helper's commands inside. A saved guest outlives its release, so add without changing. */
export const GUEST_PROTOCOL = 1;

export const LARGEST_CHUNK = 1 << 16;
export const LARGEST_REQUEST = 1 << 22;
/** Each stream's credit at the start. A slow reader stalls its own stream and no other. */
export const WINDOW = 1 << 19;
export const EMPTY = Buffer.alloc(0);
const HEADER = 12;

/** One direction of one process's frames. */
export type FrameSink = (type: number, payload: Buffer) => void;

export function numbers(...values: number[]): Buffer {
  const payload = Buffer.allocUnsafe(4 * values.length);
  for (const [index, value] of values.entries()) payload.writeUInt32LE(value, 4 * index);
  return payload;
}

export function encodeFrame(type: number, id: number, payload: Buffer): Buffer {
  return Buffer.concat([numbers(type, id, payload.length), payload]);
}

/**
 * Gives a function to feed bytes to. That throws on a frame above `largest`, before any of it is kept. Once it or
 * `onFrame` has thrown, it ignores what follows.
 */
export function frameReader(largest: number, onFrame: (type: number, id: number, payload: Buffer) => void) {
  let held: Buffer[] = [];
  let size = 0;
  let needed = HEADER;
  let isBroken = false;
  return (chunk: Buffer): void => {
    if (isBroken) return;
    held.push(chunk);
    size += chunk.length;
    if (size < needed) return;
    let data = held.length === 1 ? chunk : Buffer.concat(held);
    try {
      for (needed = HEADER; data.length >= HEADER; needed = HEADER) {
        needed += data.readUInt32LE(8);
        if (needed > HEADER + largest) throw new RangeError(`a frame of ${needed} bytes is too large`);
        if (data.length < needed) break;
        onFrame(data.readUInt32LE(0), data.readUInt32LE(4), data.subarray(HEADER, needed));
        data = data.subarray(needed);
      }
    } catch (error) {
      isBroken = true;
      throw error;
    }
    held = data.length > 0 ? [data] : [];
    size = data.length;
  };
}
