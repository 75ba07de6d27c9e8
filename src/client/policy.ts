/** What `cofferdam run --server` asks for: the policy file as it is written, with the flags over it. */
import { flagsLayer } from "../policy/layer.ts";
import { findPolicyFile } from "../policy/load.ts";
import type { PolicyFlags, PolicyInput } from "../policy/types.ts";

const given = (value: object = {}) => Object.fromEntries(Object.entries(value).filter(([, it]) => it !== undefined));

export async function loadRequest(file: string | undefined, flags: PolicyFlags & { credential?: string[] }) {
  const { input: over, settings } = flagsLayer(flags);
  const found = await findPolicyFile(file, settings.workspace?.path);
  const under: PolicyInput = found?.layer.input ?? {};
  const policy = given({
    ...{ ...under, ...given(over), credentials: under.credentials ?? flags.credential },
    workspace: {
      path: settings.workspace?.path ?? found?.layer.settings.workspace?.path,
      reveal: [...(under.workspace?.reveal ?? []), ...(flags.reveal ?? [])],
    },
    env: { ...under.env, ...over.env },
    egress: { ...under.egress, allow: [...(under.egress?.allow ?? []), ...(flags.allow ?? [])] },
    limits: { ...under.limits, ...given(over.limits) },
  });
  return { policy, source: found?.path };
}
