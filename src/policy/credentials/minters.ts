import * as z from "zod/mini";
import { postgresSchema } from "./postgres.ts";

const text = z.string().check(z.minLength(1));

/** The long-lived key goes to this address, so it must not cross a network in the clear. */
export const serviceUrl = z
  .url({ protocol: /^https?$/, error: "expected an https URL" })
  .check(
    z.regex(
      /^(https:\/\/[^@#]+|http:\/\/(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(\/[^@#]*)?)$/,
      "expected an https URL without a password; plain http is for loopback only",
    ),
  );

/** A PEM file added to the host's trust store for this minter's calls. */
const ca = z.optional(text);

const vault = () =>
  z.strictObject({
    type: z.literal("vault"),
    url: serviceUrl,
    ca,
    namespace: z.optional(text),
    /** Such as `database/creds/reader`, or `auth/token/create/ROLE` for a Vault token. */
    path: z
      .string()
      .check(z.regex(/^[\w-][\w.@-]*(\/[\w-][\w.@-]*)+$/, "expected a path such as database/creds/reader")),
    /** Makes the call a write with these parameters. */
    parameters: z.optional(z.record(z.string(), z.json())),
    /** The field that is the secret, where the answer leaves a choice. */
    field: z.optional(text),
    /** Variables inside, each given a field that is no secret: `{ PGUSER: username }`. */
    reveal: z.optional(z.record(z.string().check(z.regex(/^[A-Za-z_]\w*$/)), text)),
    /** Makes the gateway log in with the lease at the credential's `tcp://` hosts. */
    postgres: z.optional(postgresSchema),
  });

const aws = () =>
  z.strictObject({
    type: z.literal("aws"),
    /** The STS endpoint, by default the region's. */
    url: z.optional(serviceUrl),
    ca,
    region: z.string().check(z.regex(/^[a-z\d-]+$/, "expected a region such as eu-west-1")),
    role: text,
    /** Needed where `from` gives a bare secret key rather than the JSON of `aws configure export-credentials`. */
    accessKeyId: z.optional(text),
    externalId: z.optional(text),
    /** The session policy, an IAM policy document. */
    policy: z.record(z.string(), z.json()),
  });

const oauth = () =>
  z.strictObject({
    type: z.literal("oauth"),
    /** The endpoints are discovered from it. */
    issuer: serviceUrl,
    ca,
    clientId: text,
    /** Where the client secret goes. By default in the header, unless the server offers only the form. */
    clientAuth: z.optional(z.enum(["basic", "post"])),
    scopes: z.optional(z.array(text)),
    audience: z.optional(text),
    resource: z.optional(text),
    /** Makes it a token exchange. `subject` is `identity`, the run's own JWT, or an `env:` or `file:` source. */
    exchange: z.optional(
      z.strictObject({
        subject: z.string().check(z.regex(/^(identity|(env|file):.+)$/, "expected identity, env:NAME or file:PATH")),
        subjectType: z.optional(text),
      }),
    ),
  });

const github = () =>
  z.strictObject({
    type: z.literal("github"),
    /** The REST API's root, for GitHub Enterprise. */
    url: z.optional(serviceUrl),
    ca,
    /** The app's client id or numeric id. */
    app: z.union([text, z.int()]),
    repositories: z.array(z.string().check(z.regex(/^[\w-]+\/(?!\.\.?$)[\w.-]+$/, "expected OWNER/NAME"))).check(
      z.minLength(1),
      z.maxLength(500),
      z.refine(
        (names) => new Set(names.map((name) => name.toLowerCase().split("/")[0])).size <= 1,
        "one token covers one owner's repositories; add a credential for each owner",
      ),
    ),
    permissions: z
      .record(z.string(), z.enum(["read", "write", "admin"]))
      .check(z.refine((granted) => Object.keys(granted).length > 0, "name at least one, such as contents: read")),
  });

/** A credential's `mint` key: what the long-lived key under `from` is traded for. Only a policy with one builds it. */
export const mintSchema = z.lazy(() => z.discriminatedUnion("type", [vault(), aws(), oauth(), github()]));

export type Mint = z.output<typeof mintSchema>;
export type MintOf<Type extends Mint["type"]> = Extract<Mint, { type: Type }>;

/** The same settings with every path made absolute. */
export function absoluteMint(mint: Mint, resolvePath: (path: string) => string): Mint {
  const resolved = { ...mint, ...(mint.ca && { ca: resolvePath(mint.ca) }) };
  if (resolved.type === "vault" && resolved.postgres?.ca) {
    return { ...resolved, postgres: { ...resolved.postgres, ca: resolvePath(resolved.postgres.ca) } };
  }
  const [subject] = mintFiles(mint);
  if (resolved.type !== "oauth" || !subject) return resolved;
  return { ...resolved, exchange: { ...resolved.exchange, subject: `file:${resolvePath(subject)}` } };
}

/** The files with secrets that the settings name. */
export function mintFiles(mint: Mint): string[] {
  const subject = mint.type === "oauth" ? mint.exchange?.subject : undefined;
  return subject?.startsWith("file:") ? [subject.slice("file:".length)] : [];
}
