import * as z from "zod/mini";
import { CofferdamError } from "../../errors.ts";
import { formatRule, type HostRule, hostRuleSchema, parseRule, type TcpRule } from "../egress/index.ts";
import { toHostRule } from "../egress/rule.ts";
import { mintSchema, serviceUrl } from "./minters.ts";
import { type PostgresSettings, postgresSchema } from "./postgres.ts";
import { commandSchema, durationSchema, fileOf, secretSchema } from "./secret.ts";

const text = z.string().check(z.minLength(1));
const someOf = z.array(text).check(z.minLength(1, "an empty list matches nothing; leave it out to match all"));

/** The message never repeats the text, which may be the secret itself. */
const from = z.union([
  z
    .string()
    .check(
      z.regex(
        /^(?:env:[A-Za-z_]\w*|file:.+|identity|ssh-agent)$/,
        "expected env:NAME, file:PATH, { command: [...] }, identity or ssh-agent; a secret is never written here",
      ),
    ),
  commandSchema,
]);

/** Headers that route or frame a request, or that an upstream commonly stores and shows. */
const UNFIT_HEADER =
  /^(?:host|content-.*|transfer-encoding|connection|upgrade|te|trailer|user-agent|referer|origin|cookie|accept.*)$/;

const header = z.string().check(
  z.regex(/^[\w-]+$/, "expected a header's name, such as X-Service-Key"),
  z.refine((name) => !UNFIT_HEADER.test(name.toLowerCase()), "this header does not carry credentials"),
  z.toLowerCase(),
);

const login = z.strictObject({
  /** The file's layout: an agent CLI's, or `oauth` for a token response saved as it came. */
  format: z.enum(["claude-code", "codex", "gemini", "oauth"]),
  /** Where the look-alike appears inside. By default, where that CLI looks. */
  path: z.optional(z.string().check(z.regex(/^~(?:\/(?!\.\.?(?:\/|$))[^/]+)+$/, "expected a path below ~/"))),
  tokenUrl: z.optional(serviceUrl),
  clientId: z.optional(text),
  clientSecret: z.optional(secretSchema),
  /** A PEM file added to the host's trust store for the refresh. */
  ca: z.optional(text),
});

const ssh = z.strictObject({
  /** Of the key file. */
  passphrase: z.optional(secretSchema),
  /** By default, the user's and the system's. */
  knownHosts: z.optional(z.array(text).check(z.minLength(1))),
  /** By default, git's own. */
  commands: z.optional(z.enum(["git", "any"])),
  /** Such as `acme/app`. By default, all that the key can reach. */
  repositories: z.optional(someOf),
  /** False allows only fetching. */
  push: z.optional(z.boolean()),
});

const fields = z.strictObject({
  from,
  /** Where it may be used, in the forms of egress rules. This opens no egress. */
  hosts: z.array(z.union([z.string(), hostRuleSchema])).check(z.minLength(1, "name at least one host")),
  methods: z.optional(someOf),
  paths: z.optional(someOf),
  /** A header that carries it, beside the usual ones. */
  header: z.optional(header),
  /** The only user name that it may be paired with, in HTTP authentication or SSH. For SSH, by default, `git`. For PostgreSQL, the role. */
  user: z.optional(text),
  /** Headers, query parameters and cookies that may carry values of the workload's own to these hosts. */
  allowForeign: z.optional(z.array(text)),
  /** How long a value from a file or a command is used before it is read again. */
  refresh: z.optional(durationSchema),
  /** Of an identity token. By default, the origin that it is sent to. */
  audience: z.optional(text),
  mint: z.optional(mintSchema),
  login: z.optional(login),
  ssh: z.optional(ssh),
  /** Makes the source a PostgreSQL password or connection URL, with which the gateway logs in. */
  postgres: z.optional(postgresSchema),
});

type Fields = z.output<typeof fields>;

/** One credential, with its `methods` and `paths` folded into `hosts`. */
export type Credential = Omit<Fields, "hosts" | "methods" | "paths"> & { hosts: (HostRule | TcpRule)[] };
export type LoginSettings = z.output<typeof login>;
export type SshSettings = z.output<typeof ssh>;

/** Undefined unless the gateway logs in to PostgreSQL with it. */
export function postgresOf({ postgres, mint }: Pick<Fields, "postgres" | "mint">): PostgresSettings | undefined {
  return mint?.type === "vault" ? mint.postgres : postgres;
}

/** The protocol other than HTTP in which the gateway logs in with this credential. */
function tcpProtocol(credential: Fields): { name: string; port: number } | undefined {
  if (credential.ssh) return { name: "SSH", port: 22 };
  return postgresOf(credential) ? { name: "PostgreSQL", port: 5432 } : undefined;
}

/** The first key that would have no effect beside the others, and why. */
function findConflict(credential: Fields): [key: string, problem: string] | undefined {
  const { from, mint, login, ssh } = credential;
  const [kind, second] = (["mint", "login", "ssh", "postgres"] as const).filter((key) => credential[key]);
  if (second) return [second, `cannot be combined with ${kind}`];
  if (from === "identity" && kind) return [kind, "cannot be combined with from: identity"];
  if (from !== "identity" && credential.audience) return ["audience", "is for from: identity"];
  if (from === "ssh-agent" && !ssh) return ["from", "ssh-agent needs `ssh: {}` beside it"];
  if (from === "ssh-agent" && ssh?.passphrase) return ["ssh", "an agent's keys take no passphrase"];
  if (login && !fileOf(from)) return ["from", "a login is kept in a file; write file:PATH"];
  if (login?.format === "oauth" && !(login.tokenUrl && login.clientId && login.path))
    return ["login", "needs tokenUrl, clientId and path"];
  const rereadable = !(mint ?? login ?? ssh) && (typeof from !== "string" || fileOf(from));
  if (credential.refresh !== undefined && !rereadable) return ["refresh", "is for a plain file: or command source"];
  if (ssh?.commands === "any" && (ssh.repositories || ssh.push === false)) {
    return ["ssh", "repositories and push cannot be enforced with commands: any"];
  }
  const protocol = tcpProtocol(credential);
  const httpOnly = (["methods", "paths", "header", "allowForeign"] as const).find((key) => credential[key]);
  return protocol && httpOnly && [httpOnly, `is for HTTP, not ${protocol.name}`];
}

function bindHost(host: string | HostRule, credential: Fields): HostRule | TcpRule {
  const { methods, paths } = credential;
  const protocol = tcpProtocol(credential);
  const rule = typeof host === "string" ? parseRule(host) : host;
  const refuse = (problem: string, fix: string) => new CofferdamError("policy", problem, { fix });
  if ("registry" in rule) throw refuse("a registry is no host", "Its token comes from your package manager's settings");
  if ("tcp" in rule) {
    if (protocol) return rule;
    throw refuse(
      "nothing is attached to bytes that are relayed unread",
      "Name an HTTPS host, or add `ssh: {}` or `postgres: {}`",
    );
  }
  if (protocol)
    throw refuse(
      `a credential for ${protocol.name} is bound to tcp:// hosts`,
      `Write tcp://${rule.host}:${rule.port ?? protocol.port}`,
    );
  if ((methods && rule.methods) || (paths && rule.paths)) {
    throw refuse(`${formatRule(rule)} has methods or paths, and so has its credential`, "Give them in one place");
  }
  return toHostRule({ methods, paths, ...rule });
}

const credential = z.pipe(
  fields,
  z.transform((input: Fields, context): Credential => {
    const conflict = findConflict(input);
    if (conflict) context.issues.push({ code: "custom", path: [conflict[0]], message: conflict[1], input });
    const { methods: _methods, paths: _paths, ...rest } = input;
    const hosts = input.hosts.flatMap((host, index) => {
      try {
        return [bindHost(host, input)];
      } catch (error) {
        if (!(error instanceof CofferdamError)) throw error;
        context.issues.push({ code: "custom", path: ["hosts", index], message: error.message, input });
        return [];
      }
    });
    return { ...rest, hosts };
  }),
);

const variable = z.string().check(z.regex(/^[A-Za-z_]\w*$/, "expected a variable's name, such as API_KEY"));

/** The value of a policy's `credentials` key. */
export const credentialsSchema = z._default(z.record(variable, credential), {});

/** A secret on the host, and where the gateway may attach it. */
export type CredentialInput = z.input<typeof fields>;

/**
 * Credentials by the variable that holds each one's placeholder.
 *
 * @example
 * const credentials: CredentialsInput = { API_KEY: { from: "env:API_KEY", hosts: ["api.example.test"] } };
 */
export type CredentialsInput = Record<string, CredentialInput>;

/** The same, checked and in normal form. Durations are in milliseconds. */
export type CredentialsPolicy = Record<string, Credential>;
