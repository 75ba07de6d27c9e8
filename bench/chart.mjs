// Draws the README's chart.
import { rounded } from "./compare.mjs";

const [WIDTH, MARGIN, NAMES, FIGURES, ROW] = [760, 16, 280, 130, 24];
const STYLE = `
    text { font: 13px system-ui, sans-serif; fill: #1f2328 }
    .title { font-weight: 600 } .note { fill: #59636e; font-size: 12px }
    .page { fill: #fff } .ours { fill: #0969da } .other { fill: #afb8c1 } path { stroke: #1f2328 }
    @media (prefers-color-scheme: dark) {
      text { fill: #f0f6fc } .note { fill: #9198a1 }
      .page { fill: #0d1117 } .ours { fill: #4493f8 } .other { fill: #59636e } path { stroke: #f0f6fc }
    }`;

const escaped = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
const label = (x, y, text, kind) => `<text x="${x}" y="${y}"${kind ? ` class="${kind}"` : ""}>${escaped(text)}</text>`;

function bar(top, name, { median, p95 }, scale) {
  const [middle, end] = [median, p95].map((figure) => Math.round(figure * scale));
  const kind = name.startsWith("Cofferdam") ? "ours" : "other";
  return [
    label(MARGIN, top + 13, name),
    `<rect x="${NAMES}" y="${top}" width="${Math.max(middle, 1)}" height="16" class="${kind}"/>`,
    `<path d="M${NAMES + middle} ${top + 8}H${NAMES + end}m0-4v8"/>`,
    label(NAMES + end + 8, top + 13, `${rounded(median)} ms (${rounded(p95)})`),
  ];
}

/** `panels` has, by title, what `sample` gave in milliseconds. Each panel has its own scale, from zero. */
export function chart(panels, machine) {
  const shapes = [];
  let top = MARGIN;
  for (const [title, routes] of Object.entries(panels)) {
    const scale = (WIDTH - NAMES - FIGURES) / Math.max(...Object.values(routes).map(({ p95 }) => p95));
    shapes.push(label(MARGIN, top + 13, title, "title"));
    for (const [name, figures] of Object.entries(routes)) {
      top += ROW;
      shapes.push(...bar(top, name, figures, scale));
    }
    top += ROW + MARGIN;
  }
  shapes.push(label(MARGIN, top + 4, "Bars are medians, and whiskers the 95th percentile. Shorter is faster.", "note"));
  shapes.push(label(MARGIN, top + 22, machine, "note"));
  const height = top + 22 + MARGIN;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">
  <title>How long Cofferdam and its peers take to start a command</title>
  <style>${STYLE}
  </style>
  <rect width="${WIDTH}" height="${height}" class="page"/>
  ${shapes.join("\n  ")}
</svg>
`;
}
