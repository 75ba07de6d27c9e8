import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { HOST, openBroker, request, SECRET, withKey } from "./open-broker.ts";

const FOREIGN = "someone-elses-key-0123456789";

describe("a placeholder", () => {
  test.each([
    ["authorization", (key) => `Bearer ${key}`],
    ["authorization", (key) => `bearer  ${key}`],
    ["authorization", (key) => `token ${key}`],
    ["authorization", (key) => key],
    ["authorization", (key) => `Basic ${btoa(`x-access-token:${key}`)}`],
    ["authorization", (key) => `Basic ${btoa(`a.long.address@company.example.test:${key}`)}`],
    ["authorization", (key) => `Basic ${btoa(`:${key}`)}`],
    ["authorization", (key) => `Basic ${btoa(`${key}:`)}`],
    ["authorization", (key) => `Basic ${btoa(`${key}:x-oauth-basic`)}`],
    ["authorization", (key) => `Basic ${btoa(key)}`],
    ["authorization", (key) => `Token token=${key}`],
    ["authorization", (key) => `Token token="${key}", realm="api"`],
    ["authorization", (key) => `ApiKey name:${key}`],
    ["x-api-key", (key) => key],
    ["x-goog-api-key", (key) => key],
    ["private-token", (key) => key],
  ])("is swapped in %s: %s", async (header, spell) => {
    const { env, send } = await withKey();
    expect(await send({ [header]: spell(env.KEY) })).toEqual({ headers: { [header]: spell(SECRET) } });
  });

  test("is swapped in another header only if the policy names it", async () => {
    for (const header of [undefined, "X-Service"]) {
      const { env, send } = await withKey({ header });
      const { headers } = await send({ "x-service": env.KEY, "user-agent": env.KEY });
      expect(headers).toEqual({ "x-service": header ? SECRET : env.KEY, "user-agent": env.KEY });
    }
  });

  test("stays as it is in a query and toward other hosts and ports, and the log says so", async () => {
    const { env, send, events } = await withKey();
    const headers = { authorization: `Bearer ${env.KEY}` };
    expect(await send({}, { search: `?key=${env.KEY}` })).toEqual({ headers: {} });
    for (const place of [{ host: "other.example.test" }, { host: `evil.${HOST}` }, { port: 8443 }]) {
      expect(await send(headers, place)).toEqual({ headers });
    }
    expect(events.map(({ decision }) => decision)).toEqual(["deny", "deny", "deny"]);
  });

  test("works only for the bound methods and paths, over TLS", async () => {
    const { env, token, send } = await withKey({ methods: ["GET"], paths: ["/repos/acme/**"] });
    const path = "/repos/acme/app";
    expect(await token({ path })).toBe(SECRET);
    for (const fields of [{ path, method: "POST" }, { path: "/user" }, { path: "/repos/acme/..%2Fother" }]) {
      await expect(token(fields)).rejects.toThrow("is bound only to GET api.example.test/repos/acme/**");
    }
    const overridden = await send({ authorization: env.KEY, "x-http-method-override": "DELETE" }, { path });
    expect(overridden.refused).toContain("bound only");
    await expect(token({ path, port: 80, secure: false })).rejects.toThrow("only over verified TLS");
  });

  test("is not attached to TRACE", async () => {
    await expect((await withKey()).token({ method: "TRACE" })).rejects.toThrow("TRACE");
  });

  test("is worthless in another run and after its own", async () => {
    const [first, second] = [await withKey(), await withKey()];
    expect((await second.send({ authorization: first.env.KEY })).refused).toContain("placeholder of another run");
    expect(await first.token()).toBe(SECRET);
    await first.broker.close();
    await expect(first.token()).rejects.toThrow("the run has ended");
  });

  test("of one credential is not swapped at another's host", async () => {
    const { env, send } = await openBroker({
      KEY: { from: "env:TEST_KEY", hosts: [HOST] },
      OTHER: { from: { command: ["echo", "another-made-up-key"] }, hosts: ["other.example.test"] },
    });
    expect((await send({ authorization: env.OTHER })).refused).toContain("OTHER is bound only to other.example.test");
  });

  test.each([
    ["sk-ant-api03-abcdefghijklmnop", /^sk-ant-api03-cofferdam[\da-f]+$/],
    ["ghp_abcdefghijklmnop", /^ghp_cofferdam[\da-f]+$/],
    ["private_abcdefghijklmnop", /^cofferdam[\da-f]+$/],
  ])("for %s keeps a public prefix and no more", async (secret, shape) => {
    vi.stubEnv("TEST_KEY", secret);
    expect((await withKey()).env.KEY).toMatch(shape);
  });

  test("is paired only with the user that the policy names", async () => {
    const { env, send } = await withKey({ user: "deploy" });
    const as = (user) => send({ authorization: `Basic ${btoa(`${user}:${env.KEY}`)}` });
    expect((await as("deploy")).headers.authorization).toBe(`Basic ${btoa(`deploy:${SECRET}`)}`);
    expect((await as("admin")).refused).toContain("another user name");
  });
});

describe("someone else's credential", () => {
  const cases = [
    ["alone", () => ({ headers: { authorization: `Bearer ${FOREIGN}` } })],
    ["in a second header", (key) => ({ headers: { authorization: key, "x-api-key": FOREIGN } })],
    ["in a repeated header", (key) => ({ headers: { "x-api-key": [key, FOREIGN] } })],
    ["after a placeholder", (key) => ({ headers: { authorization: `Bearer ${key}, Bearer ${FOREIGN}` } })],
    ["as the user name", (key) => ({ headers: { authorization: `Basic ${btoa(`${FOREIGN}:${key}`)}` } })],
    ["as the password", (key) => ({ headers: { authorization: `Basic ${btoa(`${key}:${FOREIGN}`)}` } })],
    ["in a parameter", (key) => ({ headers: { authorization: `Token note=${key}, token=${FOREIGN}` } })],
    ["in a respelled header", () => ({ headers: { x_api_key: FOREIGN } })],
    ["in the query", () => ({ search: `?page=2&access%5Ftoken=${FOREIGN}` })],
    ["in a cookie", () => ({ headers: { cookie: `theme=dark; sessionKey=${FOREIGN}` } })],
    ["as a subprotocol", () => ({ headers: { "sec-websocket-protocol": `realtime, api-key.${FOREIGN}` } })],
  ];

  test.each(cases)("is refused %s at a bound host, and passes to others", async (_title, fieldsOf) => {
    const { broker, env, events } = await withKey();
    const refusal = await broker.attach(request(fieldsOf(env.KEY)));
    expect(refusal).toEqual({ refused: expect.any(String), fix: expect.any(String) });
    expect(events).toMatchObject([{ type: "credential", decision: "deny", target: "KEY" }]);
    expect(JSON.stringify([refusal, events])).not.toContain(FOREIGN);
    const elsewhere = request({ ...fieldsOf(env.KEY), host: "other.example.test" });
    expect(await broker.attach(elsewhere)).toEqual({ headers: elsewhere.headers });
  });

  test("passes where the policy lists its name", async () => {
    const { send } = await withKey({ allowForeign: ["key", "X-Session-Token", "lb"] });
    const headers = { "x-session-token": FOREIGN, cookie: "lb=1; other=2" };
    expect(await send(headers, { search: "?key=a" })).toEqual({ headers: { ...headers, cookie: "lb=1" } });
  });

  test("is not seen in ordinary requests", async () => {
    const { send } = await withKey();
    const headers = { "idempotency-key": FOREIGN, "sec-websocket-key": FOREIGN, session_id: FOREIGN };
    expect(await send(headers, { search: "?pageToken=a&next_token=b&max_tokens=3" })).toEqual({ headers });
  });

  test("never goes upstream in a credential header, however it is mixed with a placeholder", async () => {
    const { env, send } = await withKey();
    const piece = fc.constantFrom(env.KEY, FOREIGN, "Bearer ", "Token ", "a=", "b=", ":", ", ", " ", '"', "\t", "\\");
    const value = fc.array(piece, { maxLength: 6 }).map((pieces) => pieces.join(""));
    let attached = 0;
    const property = fc.asyncProperty(value, fc.boolean(), async (text, encoded) => {
      const sent = (await send({ authorization: encoded ? `Basic ${btoa(text)}` : text })).headers?.authorization ?? "";
      const plain = encoded ? atob(sent.slice("Basic ".length)) : sent;
      if (plain.includes(SECRET)) attached++;
      expect(plain).not.toContain(FOREIGN);
    });
    await fc.assert(property, { seed: 1, numRuns: 5000 });
    expect(attached).toBeGreaterThan(20);
  });
});

describe("an endpoint that issues keys", () => {
  const open = (secret, hosts) => {
    vi.stubEnv("TEST_KEY", secret);
    return withKey({ hosts });
  };

  test.for([
    ["api.anthropic.com", SECRET, "POST /api/oauth/claude_cli/create_api_key", "POST /v1/messages"],
    ["api.openai.com", SECRET, "POST /v1/realtime/client_secrets", "POST /v1/responses"],
    ["api.openai.com", SECRET, "POST /v1/organization/admin_api_keys", "GET /v1/organization/admin_api_keys"],
    ["generativelanguage.googleapis.com", SECRET, "POST /v1alpha/auth_tokens", "POST /v1beta/models/a:countTokens"],
    ["api.github.com", SECRET, "POST /orgs/acme/actions/runners/registration-token", "POST /repos/acme/keys/issues"],
    [HOST, "ghp_made-up-token", "POST /api/v3/repos/acme/app/keys", "GET /api/v3/repos/acme/app/keys"],
    [HOST, "hvs.made-up-token", "PUT /v1/auth/token/create", "GET /v1/auth/token/lookup-self"],
    [HOST, "hvs.made-up-token", "GET /v1/database/creds/reader", "GET /v1/secret/data/creds/app"],
  ])("at %s with %s, %s gets it only where it is bound by name", async ([host, secret, issuing, ordinary]) => {
    const fieldsOf = (line) => ({ host, method: line.split(" ")[0], path: line.split(" ")[1] });
    const { path } = fieldsOf(issuing);
    const broad = await open(secret, [host, `${host}/**`, `${host}${path.replace(/[^/]+/g, "*")}`]);
    expect(await broad.token(fieldsOf(ordinary))).toBe(secret);
    for (const spelled of [path, `${path}/`, `/${path.toUpperCase()}`, `/v1/a/data/..%2F..%2F..${path}`]) {
      await expect(broad.token({ ...fieldsOf(issuing), path: spelled })).rejects.toThrow("would outlive the run");
    }
    expect(await (await open(secret, [host + path])).token(fieldsOf(issuing))).toBe(secret);
  });

  test("that is bound by name opens no other, and another service's paths are its own", async () => {
    const { token } = await open("hvs.made-up-token", [HOST, `${HOST}/v1/database/creds/*`]);
    expect(await token({ path: "/v1/database/creds/reader" })).toBe("hvs.made-up-token");
    await expect(token({ path: "/v1/aws/creds/admin" })).rejects.toThrow("would outlive the run");
    expect(await (await open(SECRET, [HOST])).token({ path: "/v1/aws/creds/admin" })).toBe(SECRET);
  });
});

test("nothing is attached if that cannot be logged", async () => {
  const { events, token } = await withKey();
  Object.freeze(events);
  await expect(token()).rejects.toThrow("not extensible");
});

test("responses are scrubbed from bound and protected hosts, and no others", async () => {
  const { broker } = await withKey();
  const other = { host: "other.example.test", port: 443 };
  expect(broker.scrubber({ host: HOST, port: 443 }).text(SECRET)).toBe("*".repeat(SECRET.length));
  expect(broker.scrubber(other)).toBeUndefined();
  broker.protect(other, FOREIGN);
  expect(broker.scrubber(other).text(FOREIGN)).toBe("*".repeat(FOREIGN.length));
  const third = { host: "third.example.test", port: 80 };
  expect(broker.scrubber(third, FOREIGN).text(FOREIGN)).toBe("*".repeat(FOREIGN.length));
  expect(broker.scrubber(third)).toBeUndefined();
});

test("a real value is found in what the host would pass in", async () => {
  const { broker, env } = await withKey();
  expect(broker.findIn(`Authorization: ${SECRET}`)).toBe("KEY");
  expect(broker.findIn(`Authorization: ${env.KEY}`)).toBeUndefined();
});
