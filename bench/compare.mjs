export function row(name, figure, unit, note = "") {
  console.log(`  ${name.padEnd(50)}${figure.toFixed(0).padStart(7)} ${unit.padEnd(6)}${note}`.trimEnd());
}

/** The median for each route. They take turns, so that a busy spell on the machine hits all alike. */
export async function compare(routes, rounds, unit, measure) {
  const samples = new Map(Object.keys(routes).map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const [name, figures] of samples) figures.push(await measure(routes[name]));
  }
  return [...samples].map(([name, figures]) => {
    const median = figures.sort((one, other) => one - other)[rounds >> 1];
    row(name, median, unit, `(${figures[0].toFixed(0)} to ${figures.at(-1).toFixed(0)})`);
    return median;
  });
}
