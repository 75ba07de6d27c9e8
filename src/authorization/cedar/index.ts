/** A run's Cedar policies. Nothing imports this statically: a run without them never loads Cedar. */
import { createHash } from "node:crypto";
import type { Action, Ruling } from "../../policy/actions.ts";
import type { Policy } from "../../policy/types.ts";
import type { Mark } from "../marks.ts";
import { ruledBy } from "../rules/rulings.ts";
import { withCedar } from "./engine.ts";
import { type CedarPolicy, readCedar } from "./files.ts";
import { type CedarRequest, entity, requestsFor } from "./request.ts";

/** The workload chooses the keys, so both their number and their length are bounded. */
const CACHE = { entries: 2000, key: 2000 };

interface PolicySet {
  id: string;
  texts: Record<string, string>;
}

/** Cedar throws on half a surrogate pair, which JSON can hold. */
const wellFormed = (_key: string, value: unknown) =>
  typeof value === "string" ? Buffer.from(value).toString() : value;

function setOf(policies: CedarPolicy[], include: (policy: CedarPolicy) => boolean): PolicySet {
  const texts = Object.fromEntries(
    policies.flatMap((policy, index) => (include(policy) ? [[index, policy.text]] : [])),
  );
  return { id: createHash("sha256").update(JSON.stringify(texts)).digest("hex"), texts };
}

export class CedarRules {
  readonly policies: CedarPolicy[];
  readonly #policy: Policy;
  readonly #run: string;
  readonly #keys: string[];
  /** Apart, since Cedar reports no `permit` once a `forbid` matches. */
  readonly #sets: PolicySet[];
  readonly #cache = new Map<string, Ruling[]>();

  constructor(policy: Policy, run: string) {
    this.policies = readCedar(policy.authorization.cedar);
    this.#policy = policy;
    this.#run = run;
    this.#keys = [...new Set(this.policies.flatMap(({ keys }) => keys))];
    this.#sets = [true, false]
      .map((forbids) => setOf(this.policies, (one) => one.forbids === forbids))
      .filter(({ texts }) => Object.keys(texts).length > 0);
  }

  /** What each policy that matches says, and a denial for each that fails: Cedar itself would skip that one. */
  rulings(action: Action, marks: readonly Mark[]): Ruling[] {
    return requestsFor(action, this.#keys, this.#policy.authorization.protectedBranches).flatMap((request) => {
      const text = JSON.stringify(request);
      const key = `${marks}${text}`;
      const known = this.#cache.get(key);
      if (known) return known;
      const wellFormedRequest = JSON.parse(text, wellFormed);
      const rulings = this.#sets.flatMap((set) => this.#evaluate(set, wellFormedRequest, marks));
      if (this.#cache.size >= CACHE.entries) this.#cache.clear();
      if (key.length <= CACHE.key) this.#cache.set(key, rulings);
      return rulings;
    });
  }

  #evaluate({ id, texts }: PolicySet, request: CedarRequest, marks: readonly Mark[]): Ruling[] {
    const { tenant, agent, task } = this.#policy;
    const read = { untrusted: marks.includes("untrusted"), sensitive: marks.includes("sensitive") };
    const owner = entity("Agent", `${tenant}/${agent}`, {}, { type: "Tenant", id: tenant });
    const run = entity("Run", this.#run, { tenant, agent, ...(task && { task }), ...read }, owner.uid);
    const answer = withCedar(({ cedar, parsed }) => {
      if (!parsed.has(id)) cedar.preparsePolicySet(id, { staticPolicies: texts });
      parsed.add(id);
      const entities = [...request.entities, run, owner];
      return cedar.statefulIsAuthorized({ ...request, principal: run.uid, entities, preparsedPolicySetId: id });
    });
    if (answer.type === "failure") throw new Error("Cedar could not evaluate it");
    const { reason: matched, errors } = answer.response.diagnostics;
    return this.policies.flatMap(({ effect, name, reason }, index): Ruling[] => {
      const failure = errors.find(({ policyId }) => policyId === `${index}`)?.error.message;
      if (failure === undefined) {
        return matched.includes(`${index}`)
          ? [ruledBy(effect, `the Cedar policy ${name}${reason ? `: ${reason}` : ""}`)]
          : [];
      }
      // Cedar's other messages can quote the workload's values, and a reason is logged.
      const missing = /^record does not have the attribute `(\w+)`$/.exec(failure)?.[1];
      const cause = missing ? `: what was sent cannot be read as .${missing}` : "";
      return [{ effect: "deny", reason: `the Cedar policy ${name} failed${cause}` }];
    });
  }
}
