/** Git's deltas: two sizes, then orders to copy from the base or to insert what follows. */

/** `reserve` hears of the result's size before it is made, and may throw. */
export function applyDelta(base: Buffer, delta: Buffer, reserve: (size: number) => void): Buffer {
  let at = 0;
  const next = () => delta[at++] ?? 0;
  const readSize = () => {
    let size = 0;
    for (let unit = 1, byte = 128; byte & 128; unit *= 128) {
      byte = next();
      size += (byte & 127) * unit;
    }
    return size;
  };
  /** Each set bit of `present` stands for one byte of the number. */
  const readSparse = (present: number) =>
    [0, 1, 2, 3].reduce((sum, place) => sum + ((present >> place) & 1 ? next() * 256 ** place : 0), 0);

  readSize();
  const size = readSize();
  reserve(size);
  const result = Buffer.alloc(size);
  for (let filled = 0; at < delta.length; ) {
    const order = next();
    const start = order & 128 ? readSparse(order & 15) : at;
    const length = order & 128 ? readSparse((order >> 4) & 7) || 0x1_0000 : order;
    if (!(order & 128)) at += length;
    const piece = (order & 128 ? base : delta).subarray(start, start + length);
    filled += piece.copy(result, filled);
  }
  return result;
}
