/** The radius as rings around the agent: one for each thing that could fail, with a dot for what that puts in reach. */
import { useState } from "preact/hooks";
import { KINDS, type Radius, type Reach } from "../src/assessment/radius/types.ts";
import { Chip, Notice, Problem } from "./parts.tsx";
import { get, useLoad } from "./server.ts";
import { plain } from "./text.ts";

const CORE = 52;
const RING = 46;
const RIM = CORE + 4 * RING;
/** The top is left free for the rings' numbers. */
const GAP = 0.36;
const SECTOR = (2 * Math.PI - GAP) / KINDS.length;

/** `turn` counts sectors, clockwise from the top. */
function point(turn: number, distance: number) {
  const angle = GAP / 2 + turn * SECTOR;
  return { x: Math.sin(angle) * distance, y: -Math.cos(angle) * distance };
}

interface Pointing {
  radius: Radius;
  lit?: Reach;
  onLight(reach?: Reach): void;
}

function Picture({ radius: { score, cases }, lit, onLight }: Pointing) {
  const label = `Radius ${score}. ${cases.map((one) => `${one.title}: ${one.score}`).join(". ")}`;
  const dots = cases.flatMap(({ id, reach }, ring) =>
    KINDS.flatMap((kind, sector) =>
      reach
        .filter((one) => one.kind === kind)
        .map((one, at, { length }) => {
          const stagger = length > 2 ? (at % 2 ? 9 : -9) : 0;
          return { id, one, ...point(sector + (at + 0.5) / length, CORE + (ring + 0.5) * RING + stagger) };
        }),
    ),
  );
  return (
    <svg viewBox="-325 -275 650 550" role="img" aria-label={label}>
      {cases.toReversed().map(({ id }, at) => (
        <g key={id} class={id}>
          <circle class="ring" r={RIM - at * RING} />
          <text class="number" y={-(RIM - (at + 0.5) * RING)}>
            {cases.length - at}
          </text>
        </g>
      ))}
      {[...KINDS.keys(), KINDS.length].map((turn) => {
        const [from, to] = [point(turn, CORE), point(turn, RIM)];
        return <line key={turn} x1={from.x} y1={from.y} x2={to.x} y2={to.y} />;
      })}
      {KINDS.map((kind, sector) => {
        const { x, y } = point(sector + 0.5, RIM + 20);
        return (
          <text key={kind} x={x * 1.12} y={y}>
            {kind}
          </text>
        );
      })}
      <circle class="core" r={CORE} />
      <text class="score" y={-6}>
        {score}
      </text>
      <text y={20}>radius</text>
      {dots.map(({ id, one, x, y }, at) => (
        <circle
          key={at}
          class={`reach ${id}${one.only ? " only" : ""}${one === lit ? " lit" : ""}`}
          {...{ cx: x, cy: y, r: Math.min(17, 4 + Math.sqrt(one.points) * 0.9) }}
          onPointerEnter={() => onLight(one)}
          onPointerLeave={() => onLight()}
        >
          <title>{plain(`${one.name}: ${one.detail}`)}</title>
        </circle>
      ))}
    </svg>
  );
}

function Cases({ radius, lit, onLight }: Pointing) {
  return radius.cases.map(({ id, title, summary, score, weight, reach }, at) => (
    <section key={id} class={`card case ${id}`}>
      <header>
        <span class="badge">{at + 1}</span>
        <h2>{title}</h2>
        <span class="stat">
          {weight > 0 && weight !== 1 && <span class="muted">points × {weight} = </span>}+{score}
        </span>
      </header>
      <p class="remark muted">{plain(summary)}</p>
      <ul>
        {reach.map((one, index) => (
          <li
            key={index}
            class={one === lit ? "lit" : undefined}
            onPointerEnter={() => onLight(one)}
            onPointerLeave={() => onLight()}
          >
            <Chip>{one.kind}</Chip>
            <div>
              <strong>{plain(one.name)}</strong>: {plain(one.detail)}
              {one.asks && <p class="muted">A person is asked {one.asks === "all" ? "first" : "for some"}.</p>}
              {one.scope && <p class="muted">Scope: {plain(one.scope)}</p>}
              {one.lifetime && <p class="muted">Lifetime: {plain(one.lifetime)}</p>}
              {one.only && <p class="muted">Only {plain(one.only)}.</p>}
            </div>
            <span class="stat">{one.points}</span>
          </li>
        ))}
      </ul>
    </section>
  ));
}

export function RadiusView({ run }: { run: string }) {
  const { value: radius, error } = useLoad(() => get<Radius>(`/runs/${run}/radius`), []);
  const [lit, onLight] = useState<Reach>();
  if (!radius) return <Problem error={error} />;
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, and holds nothing else that takes the focus.
    <section class="scroller radius" aria-label="The radius" tabIndex={0}>
      <div>
        <Picture {...{ radius, lit, onLight }} />
        <p class="muted">
          Each ring is one more failure, and each dot is something that it adds to the rings inside it. A larger dot
          counts for more. A hollow one needs something else to go wrong too.
        </p>
        {radius.shrink.length > 0 && <h3>To shrink it most</h3>}
        {radius.shrink.map(({ change, score }) => (
          <p key={change} class="shrink">
            <Chip tone="good">to {score}</Chip> {plain(change)}
          </p>
        ))}
      </div>
      <div>
        {radius.flags.map(({ id, message }) => (
          <Notice key={id} tone="warn">
            Flagged: {plain(message)}.
          </Notice>
        ))}
        <Cases {...{ radius, lit, onLight }} />
      </div>
    </section>
  );
}
