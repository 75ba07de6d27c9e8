export function row(name, figure, unit, note = "") {
  console.log(`  ${name.padEnd(50)}${rounded(figure).padStart(7)} ${unit.padEnd(6)}${note}`.trimEnd());
}

/** A small figure keeps a decimal, unless it is a count. */
export const rounded = (figure) => figure.toFixed(figure < 10 && !Number.isInteger(figure) ? 1 : 0);

/** By nearest rank, so of fewer than twenty figures the 95th is the largest. */
const percentile = (sorted, share) => sorted[Math.ceil(share * sorted.length) - 1];

/** Each route's median and 95th percentile, by name. They take turns, so that a busy spell on the machine hits all alike. */
export async function sample(routes, rounds, unit, measure) {
  const samples = new Map(Object.keys(routes).map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const [name, figures] of samples) figures.push(await measure(routes[name]));
  }
  const summaries = [...samples].map(([name, figures]) => {
    figures.sort((one, other) => one - other);
    const [median, p95] = [percentile(figures, 0.5), percentile(figures, 0.95)];
    row(name, median, unit, `(least ${rounded(figures[0])}, p95 ${rounded(p95)})`);
    return [name, { median, p95 }];
  });
  return Object.fromEntries(summaries);
}

/** The medians alone, in the routes' order. */
export async function compare(routes, rounds, unit, measure) {
  const summaries = await sample(routes, rounds, unit, measure);
  return Object.keys(routes).map((name) => summaries[name].median);
}
