/** Counts one vitest run from its JSON report, if it left one. A crash that failed no test counts as one failure. */
export function tally(report, succeeded) {
  const counts = { passed: 0, failed: 0, skipped: 0 };
  for (const file of report?.testResults ?? []) {
    const before = counts.failed;
    for (const { status } of file.assertionResults) counts[status in counts ? status : "skipped"]++;
    if (file.status === "failed" && counts.failed === before) counts.failed++;
  }
  if (counts.failed === 0 && !(succeeded && report)) counts.failed++;
  return counts;
}

/** The last line of `npm test`. */
export function summary(runs) {
  const sum = (kind) => runs.reduce((total, counts) => total + counts[kind], 0);
  return `${sum("passed")} passed, ${sum("failed")} failed${sum("skipped") ? `, ${sum("skipped")} skipped` : ""}`;
}
