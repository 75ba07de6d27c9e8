// Puts one part's results into the text of docs/performance.md, and leaves all else there as it is.
import { rounded } from "./compare.mjs";

const TARGETS = ["| Target | Measured | Goal | Result | Part |", "| --- | --: | --- | --- | --- |"];
const FIGURES = ["| Measure | Median | p95 | Rounds |", "| --- | --: | --: | --: |"];

const line = (...cells) => `| ${cells.map((cell) => `${cell}`.replaceAll("|", "\\|")).join(" | ")} |`;
const block = (name) => new RegExp(`(?<=<!-- ${name} -->\\n).*?(?=<!-- end -->)`, "s");

/** In the order of the page. */
export const partsOf = (page) => [...page.matchAll(/<!-- part (\w+) -->/g)].map(([, name]) => name);

export function judge({ name, ratio, least = -Infinity, most = Infinity }) {
  const met = ratio >= least && ratio <= most;
  const goal = most === Infinity ? `at least ${least}×` : `at most ${most}×`;
  return { name, measured: `${ratio.toFixed(2)}×`, goal, met };
}

function figureLine({ heading, row }) {
  if (heading) return line(`**${heading}**`, "", "", "");
  const { name, figure, p95, rounds = 1, unit } = row;
  const shown = (value) => `${rounded(value)} ${unit}`.trimEnd();
  return line(name, shown(figure), p95 && rounds > 1 ? shown(p95) : "", rounds);
}

function withTargets(page, part, targets) {
  const partOf = (text) => /`(\w+)` *\|$/.exec(text)?.[1];
  const fresh = targets
    .map(judge)
    .map(({ name, measured, goal, met }) => line(name, measured, goal, met ? "met" : "**missed**", `\`${part}\``));
  return page.replace(block("targets"), (old) => {
    const rows = [...old.split("\n").filter((text) => partOf(text) !== part), ...fresh];
    const ordered = partsOf(page).flatMap((name) => rows.filter((text) => partOf(text) === name));
    return `\n${[...TARGETS, ...ordered].join("\n")}\n\n`;
  });
}

/** `entries` are the part's headings and rows. A part that the page lacks is added at its end. */
export function update(page, part, { entries, targets, machine }) {
  const whole = partsOf(page).includes(part) ? page : `${page}\n<!-- part ${part} -->\n<!-- end -->\n`;
  const table = [...FIGURES, ...entries.map(figureLine)].join("\n");
  const figures = `\n${table}\n\n<sub>\`npm run bench -- ${part}\`: ${machine}.</sub>\n\n`;
  return withTargets(whole, part, targets).replace(block(`part ${part}`), () => figures);
}
