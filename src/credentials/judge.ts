/** Decides, purely, what happens to the credentials in a request. */
import type { Credential } from "../policy/credentials/index.ts";
import { formatRule, matches } from "../policy/egress/index.ts";
import type { Destination, HttpRequest, Refusal } from "../policy/ports.ts";
import { printable } from "../text.ts";
import {
  allowedForeign,
  type Carriage,
  type Carrier,
  CREDENTIAL_HEADERS,
  findForeign,
  withoutCookies,
} from "./carriers.ts";
import { issuesKeys } from "./issuers.ts";
import { PLACEHOLDER_MARK } from "./placeholder.ts";
import { isPlainName, type Presented, readPresented } from "./schemes.ts";
import type { Secrets } from "./scrubber.ts";
import type { Supply } from "./supply.ts";

/** A credential for HTTP, ready for use. */
export interface Binding {
  name: string;
  credential: Credential;
  supply: Supply;
  secrets: Secrets;
}

/** One header value, and the credentials that it presents. */
export interface Use {
  header: string;
  /** Its place among the values of a repeated header. */
  index: number;
  presented: Presented;
  bindings: Binding[];
}

/** A refusal, and the credential that it is about. */
export interface Denial extends Refusal {
  name: string;
}

export interface Grant {
  headers: HttpRequest["headers"];
  uses: Use[];
  /** The credential that signs this request, in place of a swap. */
  signer?: Binding;
}

export function boundTo<Bound extends { credential: Credential }>(
  bindings: readonly Bound[],
  { host, port }: Destination,
): Bound[] {
  return bindings.filter(({ credential }) => credential.hosts.some((rule) => matches(rule, { host, port })));
}

/** Each value of the headers in which these credentials are swapped, with what it presents. */
export function readHeaders(request: HttpRequest, bindings: readonly Binding[]) {
  return Object.entries(request.headers).flatMap(([header, values]) => {
    const fit = bindings.filter(({ credential }) => CREDENTIAL_HEADERS.has(header) || credential.header === header);
    if (fit.length === 0) return [];
    const known = fit.map(({ supply }) => supply.placeholder);
    return [values].flat().map((value, index) => {
      const presented = readPresented(value, known, request);
      const used = fit.filter(({ supply }) => presented?.placeholders.includes(supply.placeholder));
      return { header, index, value, presented, bindings: used };
    });
  });
}

/** Why this credential may not go with this request. */
function findMisuse({ name, credential, supply }: Binding, request: HttpRequest, user?: string): Denial | undefined {
  const deny = (problem: string, fix: string) => ({ name, refused: `${name} ${problem}`, fix });
  if (!credential.hosts.some((rule) => matches(rule, request))) {
    const rules = credential.hosts.map(formatRule).join("; ");
    return deny(`is bound only to ${rules}`, `Ask the operator to widen credentials.${name} in the policy`);
  }
  if (!request.secure) return deny("is attached only over verified TLS, and this is plain HTTP", "Use https://");
  if (request.method === "TRACE") return deny("is not attached to TRACE, which sends it back", "Use another method");
  if (issuesKeys(credential, supply.placeholder, request)) {
    return deny(
      "is not attached here, since this endpoint gives or registers a key that would outlive the run",
      `If that is intended, ask the operator to add this very path to credentials.${name}.hosts`,
    );
  }
  if (user === undefined || (credential.user === undefined ? isPlainName(user) : user === credential.user)) {
    return undefined;
  }
  return deny(
    credential.user ? "belongs to another user name" : "came with a user name that could be someone else's key",
    `Ask the operator to set credentials.${name}.user in the policy`,
  );
}

function denyForeign({ name }: Binding, carrier: Carrier): Denial {
  const shown = printable(carrier.name.slice(0, 64));
  return {
    name,
    refused: `the ${carrier.kind} ${shown} carries a credential that is not this run's`,
    fix: `Send $${name} alone, in a credential header. If ${shown} is no credential, ask the operator to list it under credentials.${name}.allowForeign`,
  };
}

/** For a request to a host that `bound` is bound to. `all` is every credential of the run. */
export function judge(request: HttpRequest, bound: [Binding, ...Binding[]], all: readonly Binding[]): Grant | Denial {
  const carriage: Carriage = {
    named: bound.flatMap(({ credential }) => credential.header ?? []),
    allowed: allowedForeign(bound),
    isPlaceholder: (value) =>
      readPresented(
        value,
        all.map(({ supply }) => supply.placeholder),
        request,
      ) !== undefined,
  };
  const signs = (text: string) => bound.find(({ supply }) => supply.sign && text.includes(supply.placeholder));
  const signer = signs(String(request.headers.authorization ?? "")) ?? signs(request.search);
  const uses: Use[] = [];
  for (const { presented, value, ...place } of readHeaders(request, all)) {
    const { header } = place;
    const carries = CREDENTIAL_HEADERS.has(header) || carriage.named.includes(header);
    if (!carries || value === "" || (signer && header === "authorization" && signs(value))) continue;
    if (presented) {
      const misuse = place.bindings.map((binding) => findMisuse(binding, request, presented.user)).find(Boolean);
      if (misuse) return misuse;
      uses.push({ ...place, presented });
    } else if (!carriage.allowed.has(header)) {
      const denial = denyForeign(bound[0], { kind: "header", name: header });
      const stale = PLACEHOLDER_MARK.test(value) && !all.some(({ supply }) => value.includes(supply.placeholder));
      return stale ? { ...denial, refused: `the header ${header} carries a placeholder of another run` } : denial;
    }
  }
  const foreign = findForeign(request, carriage);
  if (foreign) return denyForeign(bound[0], foreign);
  return (signer && findMisuse(signer, request)) ?? { headers: withoutCookies(request, carriage), uses, signer };
}
