/** A login's token endpoint is answered here and never reached: whatever it issued would be a real token inside. */
import type { Answer } from "../policy/ports.ts";
import type { Binding } from "./judge.ts";
import { unavailable } from "./supply.ts";

function fieldsOf(body: string): Record<string, unknown> {
  try {
    return { ...JSON.parse(body) };
  } catch {
    return Object.fromEntries(new URLSearchParams(body));
  }
}

function reply(status: number, body: object) {
  return {
    status,
    headers: { "content-type": "application/json", "cache-control": "no-store" },
    body: JSON.stringify(body),
  };
}

/** `logins` share this endpoint. `note` logs a decision about one of them. */
export function answerTokenRequest(
  logins: [Binding, ...Binding[]],
  note: (name: string, decision: "allow" | "deny", reason: string) => void,
): Answer {
  const respond = async (body: string) => {
    const fields = fieldsOf(body);
    const login = logins.find(
      ({ supply }) => fields.refresh_token && supply.tokenEndpoint?.refreshToken === fields.refresh_token,
    );
    if (!login || fields.grant_type !== "refresh_token") {
      const reason = `only the login ${logins[0].name} can be refreshed here; log in outside the sandbox`;
      note(logins[0].name, "deny", reason);
      return reply(400, { error: "invalid_grant", error_description: reason });
    }
    try {
      const tokens = await login.supply.tokenEndpoint?.refresh(fields);
      note(login.name, "allow", "answered with placeholders");
      return reply(200, { ...tokens });
    } catch (error) {
      const { refused, fix } = unavailable(login.name, error);
      note(login.name, "deny", refused);
      // Not `invalid_grant`, on which programs delete their login, though the operator can still repair it.
      return reply(503, { error: "temporarily_unavailable", error_description: `${refused}. ${fix}` });
    }
  };
  return { answer: (body) => respond(body).catch(() => reply(500, { error: "server_error" })) };
}
