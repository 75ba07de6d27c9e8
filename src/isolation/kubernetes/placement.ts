/** Notes where a run's pod is, so that another process can remove it: the kill switch, or the next command after a crash. */
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Pod } from "./pod.ts";

const REMOVAL_MS = 20_000;

const fileIn = (scratch: string) => join(scratch, "pod.json");

export function notePlacement(scratch: string, { site, path }: Pod): void {
  const access = { kubeconfig: site.settings.kubeconfig, context: site.api.config.getCurrentContext() };
  writeFileSync(fileIn(scratch), JSON.stringify({ version: 1, access, path }), { mode: 0o600 });
}

/** Does nothing for a run on this machine. */
export async function removePlaced(scratch: string): Promise<void> {
  if (!existsSync(fileIn(scratch))) return;
  const { access, path } = JSON.parse(readFileSync(fileIn(scratch), "utf8"));
  const { Api } = await import("./api.ts");
  const api = new Api(access);
  await api.delete(path, { gracePeriodSeconds: 1, propagationPolicy: "Foreground" });
  for (const began = performance.now(); await api.get(path); await sleep(200)) {
    if (performance.now() - began > REMOVAL_MS)
      throw new Error(`${path} is deleted, but its node has not confirmed that`);
  }
  rmSync(fileIn(scratch), { force: true });
}
