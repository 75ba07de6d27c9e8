const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const DURATION_UNITS: Record<string, number> = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

/** Written without flags, so that the JSON Schema can carry it. */
export const SIZE_PATTERN = /^(\d+(?:\.\d+)?) ?(?:([KMGTkmgt])([Ii]?))?([Bb]?)$/;
export const DURATION_PATTERN = /^(?:\d+(?:\.\d+)?(?:ms|[dhms]) ?)+$/;

/**
 * Bytes, or undefined for what is no size. `MB` counts in thousands. `MiB`, Kubernetes' `Mi` and Docker's `m` count
 * in 1,024s.
 */
export function parseSize(text: string): number | undefined {
  const match = SIZE_PATTERN.exec(text);
  if (!match) return undefined;
  const [, amount, prefix, binary, bytes] = match;
  const power = prefix ? "kmgt".indexOf(prefix.toLowerCase()) + 1 : 0;
  return Math.round(Number(amount) * (bytes && !binary ? 1000 : 1024) ** power);
}

/** Milliseconds, or undefined for what is no duration. A bare number is none: its unit would be a guess. */
export function parseDuration(text: string): number | undefined {
  if (!DURATION_PATTERN.test(text)) return undefined;
  let total = 0;
  for (const [, amount, unit = ""] of text.matchAll(/([\d.]+)([a-z]+)/g)) {
    total += Number(amount) * (DURATION_UNITS[unit] ?? 0);
  }
  return Math.round(total);
}

/** A size as a policy would spell it, to one decimal: `512MiB`, `1.5GiB`. */
export function formatSize(bytes: number): string {
  let amount = bytes;
  let power = 0;
  for (; amount >= 1023.95 && power < SIZE_UNITS.length - 1; power++) amount /= 1024;
  return `${Number(amount.toFixed(1))}${SIZE_UNITS[power]}`;
}

/** A duration as a policy would spell it: `250ms`, `1.5s`, `1h30m`, `none`. From a minute up, to the second. */
export function formatDuration(milliseconds: number): string {
  if (milliseconds === Infinity) return "none";
  if (milliseconds < 999.5) return `${Math.round(milliseconds)}ms`;
  if (milliseconds < 59_950) return `${Number((milliseconds / 1000).toFixed(1))}s`;
  let rest = Math.round(milliseconds / 1000) * 1000;
  let text = "";
  for (const [unit, length] of Object.entries(DURATION_UNITS)) {
    if (rest >= length) text += `${Math.floor(rest / length)}${unit}`;
    rest %= length;
  }
  return text;
}
