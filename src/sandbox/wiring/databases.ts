/** Hands the broker what it needs of other layers to serve a database: the gate, and the run's CA. */
import type { Recorder } from "../../evidence/events.ts";
import type { Authorize } from "../../policy/actions.ts";
import type { DatabaseGate, DatabasePort } from "../../policy/credentials/postgres.ts";
import { hostMatches } from "../../policy/egress/host.ts";

interface Parts extends Pick<DatabasePort, "certificate" | "watch"> {
  authorize: Authorize;
  record: Recorder;
  pin: Record<string, string>;
}

export function databasePort({ authorize, record, watch, pin, certificate }: Parts): DatabasePort {
  let gate: Promise<DatabaseGate> | undefined;
  return {
    certificate,
    watch,
    gate() {
      gate ??= import("../../authorization/postgres/index.ts").then(({ createPostgresGate }) =>
        createPostgresGate(authorize, record),
      );
      return gate;
    },
    isLocal(host) {
      const pins = Object.entries(pin).filter(([pattern]) => hostMatches(pattern, host));
      return pins.length > 0 && pins.every(([, address]) => /^(?:127\.|::1$)/.test(address));
    },
  };
}
