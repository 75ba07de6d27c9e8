/** A credential's scope and lifetime, from the policy alone. Nothing here reads a source or calls a minter. */
import { formatRule } from "../../policy/egress/index.ts";
import type { Granted, GrantedCredential } from "../../policy/granted.ts";
import type { OpenHosts } from "./granted.ts";
import { openingOf, overlap, shareHosts, sum } from "./points.ts";
import type { Reach } from "./types.ts";

const ROTATED = "until you rotate it";
/** Of what the gateway attaches. */
const LIFETIMES: Record<GrantedCredential["kind"], string> = {
  static: ROTATED,
  ssh: ROTATED,
  login: "until you sign out",
  identity: "5 minutes",
  vault: "its lease, revoked at the run's end",
  github: "an hour, revoked at the run's end",
  oauth: "as its issuer chose, revoked at the run's end if that offers it",
  aws: "15 minutes, and not revocable",
};
const POWER = { read: 0.5, gated: 0.7, write: 1, shell: 2 };

export const isLongLived = ({ kind }: GrantedCredential) => kind === "static" || kind === "ssh" || kind === "login";

/** `points` is for a long-lived credential at one host that is open to every request. */
export function credentialsInUse(granted: Granted, hosts: OpenHosts, detail: string, points: number): Reach[] {
  return granted.credentials.flatMap((credential) => {
    const bindings = credential.hosts.map((rule) => {
      // Binding opens no egress, so a credential is good only for what the egress rules let through as well.
      const ways = hosts.filter((host) => overlap(host.rule, rule));
      const own = openingOf(rule, granted);
      const open = own.open.map((value, kind) =>
        Math.min(value, Math.max(0, ...ways.map((way) => way.open[kind] ?? 0))),
      );
      const asks = own.asks === "all" || ways.every((way) => way.asks === "all") ? "all" : undefined;
      return { rule, open, asks: asks ?? ((own.asks || ways.some((way) => way.asks)) && "some") };
    });
    const usable = bindings.filter(({ open }) => open.some(Boolean));
    if (usable.length === 0) return [];
    const asks = usable.every(({ asks }) => asks === "all")
      ? "all"
      : credential.power === "gated" || usable.some(({ asks }) => asks)
        ? "some"
        : undefined;
    const factor = POWER[credential.power] * (isLongLived(credential) ? 1 : 0.5);
    return {
      ...{ kind: "credentials", name: credential.name, detail, asks },
      scope: [usable.map(({ rule }) => formatRule(rule)).join(", "), ...credential.scope].join("; "),
      lifetime: `the placeholder dies with the run; the real one lasts ${LIFETIMES[credential.kind]}`,
      points:
        points *
        factor *
        sum(shareHosts(usable.map(({ rule: { host, port }, open }) => ({ rule: { host, port }, open })))),
    };
  });
}

/** A minter's long-lived key is on the host too, so minting does not help against whoever has the host. */
export function credentialsOnHost({ credentials }: Granted, points: number): Reach[] {
  return credentials.map((credential) => {
    const { name, from, kind } = credential;
    const what = isLongLived(credential) ? "its real value" : "the long-lived key that makes it";
    return {
      ...{ kind: "credentials", name, points },
      detail: kind === "identity" ? "the key that signs every run's identity" : `${what}, from ${from}`,
      scope: "all that its issuer granted, from anywhere",
      lifetime: isLongLived(credential) ? LIFETIMES[kind] : ROTATED,
    };
  });
}
