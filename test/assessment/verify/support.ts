export const findings = (report) =>
  Object.fromEntries([...report.scenarios, ...report.checks].map((finding) => [finding.name, finding]));

/** The names of those with this status. */
export const named = (report, status = "open") =>
  [...report.scenarios, ...report.checks].filter((finding) => finding.status === status).map(({ name }) => name);
