/** Notes where a run's pod is, so that another process can remove it: the kill switch, or the next command after a crash. */
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Pod } from "./pod.ts";

const REMOVAL_MS = 20_000;

const fileIn = (scratch: string) => join(scratch, "pod.json");

export function notePlacement(scratch: string, { site, path }: Pod): void {
  const { server, config } = site.api;
  // Whoever pulls the switch may be in another shell.
  const [named, ...merged] = process.env.KUBECONFIG?.split(":") ?? [];
  const kubeconfig = site.settings.kubeconfig ?? (named && merged.length === 0 ? resolve(named) : undefined);
  const access = { kubeconfig, context: config.getCurrentContext() };
  writeFileSync(fileIn(scratch), JSON.stringify({ version: 1, access, server, path }), { mode: 0o600 });
}

/** Does nothing for a run on this machine. */
export async function removePlaced(scratch: string): Promise<void> {
  if (!existsSync(fileIn(scratch))) return;
  const { access, server, path } = JSON.parse(readFileSync(fileIn(scratch), "utf8"));
  const { Api } = await import("./api.ts");
  const api = new Api(access);
  // Any other cluster would say that the pod has gone.
  if (api.server !== server) throw new Error(`its pod is at ${server}, and the kubeconfig now names ${api.server}`);
  await api.delete(path, { gracePeriodSeconds: 1, propagationPolicy: "Foreground" });
  for (const began = performance.now(); await api.get(path); await sleep(200)) {
    if (performance.now() - began > REMOVAL_MS)
      throw new Error(`${path} is deleted, but its node has not confirmed that`);
  }
  rmSync(fileIn(scratch), { force: true });
}
