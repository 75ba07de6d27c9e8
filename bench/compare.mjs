// Takes figures, prints them, and keeps them for the page.
import { appendFileSync } from "node:fs";

const PATIENCE_SECONDS = 6;
const FEWEST_ROUNDS = 3;

/** A file, since a part may measure in a further process. */
export function keep(entry) {
  if (process.env.BENCH_RESULTS) appendFileSync(process.env.BENCH_RESULTS, `${JSON.stringify(entry)}\n`);
}

/** Says what the rows after it measure. */
export function heading(text) {
  console.log(text);
  keep({ heading: text });
}

/** A small figure keeps a decimal, unless it is a count. */
export function rounded(figure) {
  const digits = Math.abs(figure) < 10 && !Number.isInteger(figure) ? 1 : 0;
  return figure.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

export function row(name, figure, unit, spread) {
  const note = spread ? `(least ${rounded(spread.least)}, p95 ${rounded(spread.p95)}, of ${spread.rounds})` : "";
  console.log(`  ${name.padEnd(50)}${rounded(figure).padStart(7)} ${unit.padEnd(6)}${note}`.trimEnd());
  keep({ row: { name, figure, unit, ...spread } });
}

export async function timed(action) {
  const began = performance.now();
  await action();
  return performance.now() - began;
}

/** By nearest rank, so of fewer than twenty figures the 95th is the largest. */
const percentile = (sorted, share) => sorted[Math.ceil(share * sorted.length) - 1];

/**
 * Each route's median and 95th percentile, by name. They take turns, so that a busy spell on the machine hits all alike.
 * A slow machine gets fewer rounds: none begins after `seconds`, but for the first three, which have thrice as long.
 */
export async function sample(routes, rounds, unit, measure, seconds = PATIENCE_SECONDS) {
  const samples = new Map(Object.keys(routes).map((name) => [name, []]));
  const began = performance.now();
  for (let round = 0; round < Math.min(rounds, process.env.BENCH_ROUNDS ?? rounds); round++) {
    if (performance.now() - began > 1000 * seconds * (round < FEWEST_ROUNDS ? FEWEST_ROUNDS : 1)) break;
    for (const [name, figures] of samples) figures.push(await measure(routes[name]));
  }
  const summaries = [...samples].map(([name, figures]) => {
    figures.sort((one, other) => one - other);
    const [median, p95] = [percentile(figures, 0.5), percentile(figures, 0.95)];
    row(name, median, unit, { least: figures[0], p95, rounds: figures.length });
    return [name, { median, p95 }];
  });
  return Object.fromEntries(summaries);
}

/** The medians alone, in the routes' order. */
export async function compare(routes, ...how) {
  const summaries = await sample(routes, ...how);
  return Object.keys(routes).map((name) => summaries[name].median);
}
