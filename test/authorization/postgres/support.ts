/** The real broker, gate, rules and approvals at a port on loopback, and a client that writes the protocol by hand. */
import { connect, createServer } from "node:net";
import pg from "pg";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, vi } from "vitest";
import { Broker } from "../../../src/credentials/index.ts";
import { Authority } from "../../../src/egress/tls/authority.ts";
import { resolvePolicy } from "../../../src/policy/index.ts";
import { frame, int32 } from "../../../src/postgres-wire.ts";
import { createAuthorization } from "../../../src/sandbox/wiring/authorization.ts";
import { databasePort } from "../../../src/sandbox/wiring/databases.ts";
import { startPostgres } from "../../support/servers/postgres.ts";
import { directoryWith } from "../../support/servers/program.ts";
import { listen } from "../../support/upstream.ts";

export const PASSWORD = "made-up p@ss/word 5e1c";

/** A server for the file, whose table `t` holds 1 and 2 before each test. */
export function useDatabase() {
  const postgres = {};
  beforeAll(async () => {
    Object.assign(postgres, await startPostgres());
    await postgres.sql([
      `create role agent login password '${PASSWORD}'; grant all on schema public to agent`,
      `set password_encryption = md5; create role old login password '${PASSWORD}'`,
      ...["create database by_md5", "create database by_password"],
    ]);
  });
  afterAll(() => postgres.close?.());
  const refill = () =>
    postgres.sql(`set role agent; drop table if exists t;
    create table t (n int unique deferrable initially deferred); insert into t values (1), (2)`);
  beforeEach(async () => void (await refill()));
  const rows = () => postgres.sql("select string_agg(n::text, ',' order by n) from t");
  return { postgres, rows };
}

export async function front(
  postgres,
  { credential = {}, secret = PASSWORD, host = postgres.host, local = true, ...more } = {},
) {
  vi.stubEnv("COFFERDAM_HOME", directoryWith());
  vi.stubEnv("SECRET", secret);
  const hosts = [`tcp://${host}:${postgres.port}`];
  const PGPASSWORD = { from: "env:SECRET", hosts, user: "agent", postgres: {}, ...credential };
  const policy = resolvePolicy({ credentials: { PGPASSWORD, ...more.others }, ...more.policy }, directoryWith());
  const events = [];
  const record = (event) => events.push(event);
  const { authorize, approvals } = await createAuthorization("run", policy, record);
  const authority = new Authority("run");
  const pin = local ? { [host]: "127.0.0.1" } : {};
  const broker = await Broker.create({
    policy: policy.credentials,
    identity: { run: "run", tenant: "default", agent: "default" },
    runDirectory: directoryWith(),
    record,
    onRevoked() {},
    databases: databasePort({
      authorize,
      record,
      pin,
      watch: more.watch,
      certificate: (name) => authority.issue(name),
    }),
  });
  const dial = vi.fn(async () => connect({ port: postgres.port, host: "127.0.0.1", noDelay: true }));
  const serve = (client) => broker.terminator({ host, port: postgres.port })(client, dial);
  const { port, close } = await listen(createServer({ pauseOnConnect: true, noDelay: true }, serve));
  onTestFinished(async () => {
    approvals.close();
    await broker.close();
    await close();
  });
  const password = broker.setup.env.PGPASSWORD;
  /** Every hold that there has been. */
  const asked = [];
  let answer: boolean | undefined = false;
  approvals.listen("callback", (approval) => {
    asked.push(approval);
    return answer;
  });
  return {
    ...{ port, password, events, dial, approvals, asked, broker, ca: authority.certificate },
    /** By default each hold is denied. `undefined` leaves them held. */
    answer(value) {
      answer = value;
    },
    psql: (text, env = {}) => postgres.sql(text, { PGPORT: String(port), PGPASSWORD: password, ...env }),
    async client(options = {}) {
      const client = new pg.Client({
        host: "127.0.0.1",
        port,
        user: "any",
        database: "postgres",
        password,
        ...options,
      });
      await client.on("error", () => {}).connect();
      return client;
    },
    raw: (settings = {}) => rawClient(port, password, settings),
  };
}

export const int16 = (value) => Buffer.of(value >> 8, value);
export const query = (text) => frame("Q", text, "\0");
export const parse = (name, text) => frame("P", `${name}\0`, text, "\0", int16(0));
export const bind = (statement, portal = "") => frame("B", `${portal}\0${statement}\0`, Buffer.alloc(6));
export const execute = (portal = "", rows = 0) => frame("E", `${portal}\0`, int32(rows));
export const SYNC = frame("S");
export const extended = (text) => Buffer.concat([parse("", text), bind(""), execute()]);

export async function rawClient(port, password, settings = {}) {
  const socket = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => {});
  onTestFinished(() => void socket.destroy());
  const replies = [];
  const state = { key: undefined, bytes: Buffer.alloc(0), wake() {} };
  const add = (reply) => {
    replies.push(reply);
    state.wake();
  };
  socket.on("close", () => add("closed"));
  socket.on("data", (chunk) => {
    state.bytes = Buffer.concat([state.bytes, chunk]);
    while (state.bytes.length > 4 && state.bytes.length > state.bytes.readInt32BE(1)) {
      const end = 1 + state.bytes.readInt32BE(1);
      const [type, body] = [state.bytes.toString("latin1", 0, 1), state.bytes.subarray(5, end)];
      state.bytes = state.bytes.subarray(end);
      const text = { E: /\0C(\w+)/.exec(body)?.[1], D: body.toString("utf8", 6), Z: body.toString() }[type];
      if (type === "K") state.key = body;
      if (type === "R" && body.readInt32BE() === 3) socket.write(frame("p", password, "\0"));
      if (!"RSKNT".includes(type)) add(text === undefined ? type : `${type}:${text}`);
    }
  });
  /** Sends all in one write, and gives the replies up to the last of so many ReadyForQuery. */
  const send = async (messages, ready = 1) => {
    socket.write(Buffer.concat(messages));
    while (replies.filter((reply) => reply.startsWith("Z")).length < ready && !replies.includes("closed")) {
      await new Promise((resolve) => Object.assign(state, { wake: resolve }));
    }
    return replies.splice(0).join(" ");
  };
  const words = Object.entries({ user: "admin", database: "postgres", ...settings }).flat();
  const welcome = await send([frame("", int32(3 << 16), `${words.join("\0")}\0\0`)]);
  return { socket, send, welcome, key: state.key };
}

export const held = async (gate) => {
  await expect.poll(() => gate.approvals.list(), { timeout: 20_000, interval: 10 }).toHaveLength(1);
  return gate.approvals.list()[0];
};
