import type { Alert } from "../evidence/tripwires/index.ts";
import { printable } from "../text.ts";

const MOST_SHOWN = 5;

/** The terminal may be raw. */
export function onTripwire({ run, reason, action }: Alert): void {
  const then = {
    alert: "",
    freeze: `. The run is frozen: cofferdam resume ${run}, or cofferdam kill ${run}`,
    kill: ". The run is contained",
  }[action];
  process.stderr.write(`cofferdam: tripwire: ${printable(reason)}${then}${process.stderr.isTTY ? "\r\n" : "\n"}`);
}

/** For the receipt. */
export function alertLines({ id, alerts }: { id: string; alerts: Alert[] }): string[] {
  const lines = alerts.slice(0, MOST_SHOWN).map(({ reason, seq }) => `${reason} (event ${seq})`);
  return alerts.length > MOST_SHOWN ? [...lines, `and more: cofferdam log ${id}`] : lines;
}
