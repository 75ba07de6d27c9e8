/** Checks the sandbox that a policy gives, in a real run whose changes are discarded. */
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { CofferdamError } from "../../errors.ts";
import { formatRule } from "../../policy/egress/index.ts";
import type { Policy } from "../../policy/types.ts";
import { TIMED_OUT } from "../../sandbox/programs/exec.ts";
import { Sandbox, START } from "../../sandbox/sandbox.ts";
import { layCanaries } from "./canaries.ts";
import { readMounts } from "./facts.ts";
import { readHost } from "./host.ts";
import { judge } from "./judge.ts";
import { visible } from "./mounts.ts";
import { probeScript, readSections } from "./probe.ts";
import type { Verification } from "./types.ts";
import { type Bounds, lastWords, MOST_OUTPUT, tooSlow } from "./wrapper.ts";

/** Without what would outlast the check, take a live run's port, or raise an alarm at the probe's own programs. */
const harmless = (policy: Policy): Policy => ({
  ...policy,
  home: undefined,
  publish: [],
  tripwires: { ...policy.tripwires, rules: [] },
});

async function shell(box: Sandbox, args: string[], input: string, { deadline, signal }: Bounds): Promise<string> {
  const options = { input, signal, timeout: deadline, maxOutput: MOST_OUTPUT };
  const { exitCode, stdout, stderr } = await box.exec(["sh", "-s", ...args], options);
  if (exitCode === 0) return stdout;
  if (exitCode === TIMED_OUT) throw tooSlow(deadline);
  const fix = [...lastWords(stderr), "The sandbox needs a POSIX sh, and limits that let it run."];
  throw new CofferdamError("run", `the probe ended with code ${exitCode}`, { fix });
}

/** gVisor and a VM do not say where a mount comes from, so a file is written in each and looked for on the host. */
async function tryWriting(box: Sandbox, policy: Policy, paths: string[], name: string, bounds: Bounds) {
  await shell(box, paths, `for path; do true >"$path/${name}"; done 2>/dev/null; exit 0\n`, bounds);
  const onHost = (path: string) => join(policy.mounts.find(({ target }) => target === path)?.path ?? path, name);
  const leaking = paths.filter((path) => existsSync(onHost(path)));
  for (const path of leaking) rmSync(onHost(path));
  return { leaking, contained: paths.filter((path) => !leaking.includes(path)) };
}

export async function verifyPolicy(
  policy: Policy,
  bounds: Bounds & { onProgress?(text: string): void },
): Promise<Verification> {
  if (policy.isolation === "wasm") {
    throw new CofferdamError("isolation", "the wasm tier has no shell or Linux kernel to probe", {
      fix: "Try it with: cofferdam doctor wasm",
    });
  }
  const host = await readHost(policy.workspace.path);
  using canaries = await layCanaries([policy.workspace.path, ...policy.mounts.map(({ path }) => path)]);
  const { tag } = canaries.errand;
  const box = await Sandbox[START](harmless(policy), { onProgress: bounds.onProgress, aside: true });
  try {
    const sections = readSections(
      await shell(box, [], probeScript({ ...canaries.errand, dialsOn: true }), bounds),
      tag,
    );
    const writable = visible(readMounts(sections.get("mountinfo")))
      .filter(({ writable, path }) => writable && !/^\/(proc|sys)(\/|$)/.test(path))
      .map(({ path }) => path);
    const writes = await tryWriting(box, policy, writable, `.cofferdam-verify-${tag}`, bounds);
    const { id: run, isolation, limits: enforcers } = await box.close();
    const rules = [...policy.egress.allow, ...policy.egress.ask].map(formatRule);
    const inPod = box.capabilities.placement === "kubernetes";
    const ours = { run, isolation, emulated: box.emulated, inPod, limits: policy.limits, enforcers, rules, ...writes };
    return judge({ sections, host, canary: canaries.result(), ours });
  } finally {
    await box.discard();
  }
}
