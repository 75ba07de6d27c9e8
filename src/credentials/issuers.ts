/** The known endpoints that answer with a new key, or register the caller's own. Either would outlive the run. */
import type { Credential } from "../policy/credentials/index.ts";
import { forbids, matches } from "../policy/egress/match.ts";
import { pathSurelyMatches } from "../policy/egress/path.ts";
import type { HttpRequest } from "../policy/ports.ts";

interface Issuer {
  /** A service is known by its host, by its minter, or by the public prefix that a placeholder keeps. */
  host?: RegExp;
  minter?: string;
  prefix?: RegExp;
  methods?: string[];
  paths: string[];
  except?: string[];
}

/** Paths start anywhere, since a service of one's own has a root of its own. */
const anywhere = (...paths: string[]) => paths.map((path) => `/**/${path}`);

const ISSUERS: Issuer[] = [
  {
    host: /^api\.anthropic\.com$/,
    prefix: /^sk-ant-/,
    methods: ["POST"],
    paths: anywhere("create_api_key", "oauth/token"),
  },
  {
    host: /(?:^|\.)api\.openai\.com$/,
    prefix: /^sk-(?:proj|svcacct|admin)-/,
    methods: ["POST"],
    paths: anywhere(
      ...["realtime/**/client_secrets", "realtime/*sessions", "chatkit/sessions"],
      ...["organization/**/*api_keys", "organization/projects/*/service_accounts"],
    ),
  },
  {
    host: /^generativelanguage\.googleapis\.com$/,
    methods: ["POST"],
    paths: anywhere("auth_tokens*", "authTokens*"),
  },
  ...[
    {
      methods: ["POST"],
      paths: anywhere(
        ...["access_tokens", "authorizations", "token/scoped", "app-manifests/*/conversions"],
        ...["runners/*-token", "runners/generate-jitconfig", "keys", "user/*_keys"],
      ),
    },
    { methods: ["PATCH"], paths: anywhere("applications/*/token") },
    { paths: anywhere("copilot_internal/*/token") },
  ].map((endpoints) => ({
    host: /^api\.(?:github|.+\.ghe)\.com$/,
    minter: "github",
    prefix: /^(?:gh[pousr]_|github_pat_)/,
    ...endpoints,
  })),
  {
    minter: "vault",
    prefix: /^hv[sb]\./,
    paths: anywhere(
      ...["auth/token/create*/**", "role/*/*secret-id", "identity/oidc/token/*"],
      ...["*creds/*", "sts/*", "issue/*"],
    ),
    // Stored secrets have names of the user's choice, and Vault's own CLI asks under `sys` where each is mounted.
    except: ["/v1/*/data/**", "/v1/*/metadata/**", "/v1/sys/**"],
  },
];

/** Whether the request is for such an endpoint, which the credential's own paths do not single out. */
export function issuesKeys({ hosts, mint }: Credential, placeholder: string, request: HttpRequest): boolean {
  return ISSUERS.some(({ host, minter, prefix, methods, paths, except }) => {
    if (!(host?.test(request.host) || prefix?.test(placeholder) || (minter && minter === mint?.type))) return false;
    if (!forbids({ host: request.host, port: request.port, methods, paths }, request)) return false;
    if (except?.some((pattern) => pathSurelyMatches(pattern, request.path))) return false;
    const singlesOut = (own: string) => paths.some((pattern) => pathSurelyMatches(pattern, own));
    return !hosts.some(
      (rule) => "paths" in rule && matches({ ...rule, paths: rule.paths?.filter(singlesOut) ?? [] }, request),
    );
  });
}
