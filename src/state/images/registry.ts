/** The reading half of the OCI distribution API, with Docker's token authentication. */
import type { Dispatcher } from "undici";
import * as z from "zod/mini";
import { errnoOf } from "../../errors.ts";
import { hostDispatcher, isLoopback } from "../../host-request.ts";
import { formatSize } from "../../policy/units.ts";
import { imageError } from "./errors.ts";
import { LIMITS } from "./limits.ts";
import { loginFor, parseQuietly } from "./logins.ts";
import { DOCKER_HUB, type Reference } from "./reference.ts";

const MANIFEST_TYPES = [
  "application/vnd.oci.image.index.v1+json",
  "application/vnd.oci.image.manifest.v1+json",
  "application/vnd.docker.distribution.manifest.list.v2+json",
  "application/vnd.docker.distribution.manifest.v2+json",
].join(", ");
const SILENCE_MS = 30_000;
const DOCUMENT_DEADLINE_MS = 120_000;
const MOST_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
/** What TLS makes of an answer in plain HTTP. */
const NOT_TLS = /^(EPROTO|ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG))$/;

type Response = Dispatcher.ResponseData;
type Headers = Record<string, string>;

const tokenSchema = z.object({ token: z.optional(z.string()), access_token: z.optional(z.string()) });
const errorsSchema = z.object({ errors: z.array(z.object({ message: z.string() })) });

/** A failure that another try may not meet. */
export class PassingFailure extends Error {}

async function bytesOf({ body }: Response): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  const timer = setTimeout(() => body.destroy(new Error("its answer came too slowly")), DOCUMENT_DEADLINE_MS);
  try {
    for await (const chunk of body) {
      size += chunk.length;
      if (size > LIMITS.document) {
        throw imageError(`the registry sent a document of over ${formatSize(LIMITS.document)}`, "Use another image.");
      }
      chunks.push(chunk);
    }
  } finally {
    clearTimeout(timer);
  }
  return Buffer.concat(chunks);
}

export function parseChallenge(header: string): { scheme: string; parameters: Map<string, string> } {
  const pairs = [...header.matchAll(/(?<![\w-])([\w-]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))/g)];
  return {
    scheme: /(?:^|,) *bearer /i.test(header) ? "bearer" : (/^\w+/.exec(header)?.[0].toLowerCase() ?? ""),
    parameters: new Map(
      pairs.map(([, key = "", quoted, bare = ""]) => [key.toLowerCase(), quoted?.replace(/\\(.)/g, "$1") ?? bare]),
    ),
  };
}

export class Registry {
  readonly #reference: Reference;
  readonly #workspace: string | undefined;
  readonly #base: URL;
  readonly #dispatchers = new Map<string, Promise<Dispatcher>>();
  #authorization: string | undefined;

  /** No credential helper is taken from `workspace`. */
  constructor(reference: Reference, workspace?: string) {
    const host = reference.registry === DOCKER_HUB ? `registry-1.${DOCKER_HUB}` : reference.registry;
    this.#reference = reference;
    this.#workspace = workspace;
    this.#base = new URL(`https://${host}/v2/${reference.repository}/`);
  }

  async manifest(version: string): Promise<Buffer> {
    return bytesOf(await this.#get(`manifests/${version}`, { accept: MANIFEST_TYPES }));
  }

  async config(digest: string): Promise<Buffer> {
    return bytesOf(await this.#get(`blobs/${digest}`, {}));
  }

  /** A registry need not honour `offset`, so `from` says where the bytes begin. */
  async blob(digest: string, offset: number): Promise<{ from: number; body: AsyncIterable<Buffer> }> {
    const { statusCode, body } = await this.#get(`blobs/${digest}`, offset > 0 ? { range: `bytes=${offset}-` } : {});
    return { from: statusCode === 206 ? offset : 0, body };
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#dispatchers.values()].map(async (dispatcher) => (await dispatcher).destroy()));
  }

  async #send(url: URL, headers: Headers, body?: string): Promise<Response> {
    // A registry elsewhere must not aim us at this machine's own services.
    if (isLoopback(url) ? !isLoopback(this.#base) || !/^https?:$/.test(url.protocol) : url.protocol !== "https:") {
      const message = `${this.#reference.registry} sends us to ${url.protocol}//${url.host}, which is not safe to follow`;
      throw imageError(message, "Have it name an https address of its own.");
    }
    const dispatcher = this.#dispatchers.get(url.origin) ?? hostDispatcher(url);
    this.#dispatchers.set(url.origin, dispatcher);
    return (await dispatcher).request({
      ...{ origin: url.origin, path: url.pathname + url.search, method: body === undefined ? "GET" : "POST", body },
      ...{ headers: { "user-agent": "cofferdam", ...headers }, headersTimeout: SILENCE_MS, bodyTimeout: SILENCE_MS },
    });
  }

  /** As with Docker, a registry on this machine may do without TLS. */
  async #sendOwn(path: string, headers: Headers): Promise<Response> {
    const url = new URL(path, this.#base);
    try {
      return await this.#send(url, { ...headers, ...(this.#authorization && { authorization: this.#authorization }) });
    } catch (error) {
      if (url.protocol === "http:" || !isLoopback(url)) throw error;
      const isAbsent = url.port === "" && errnoOf(error) === "ECONNREFUSED";
      if (!isAbsent && !NOT_TLS.test(errnoOf(error) ?? "")) throw error;
      this.#base.protocol = "http:";
      return this.#sendOwn(path, headers);
    }
  }

  async #get(path: string, headers: Headers): Promise<Response> {
    let response = await this.#sendOwn(path, headers);
    if (response.statusCode === 401) {
      await response.body.dump();
      this.#authorization = await this.#answer([response.headers["www-authenticate"] ?? []].flat().join(", "));
      response = await this.#sendOwn(path, headers);
    }
    let url = new URL(path, this.#base);
    for (let hops = 0; REDIRECTS.includes(response.statusCode) && hops < MOST_REDIRECTS; hops++) {
      await response.body.dump();
      url = new URL(String(response.headers.location), url);
      // The login is the registry's alone: storage that it redirects to gets none, and no answer to a challenge.
      response = await (url.origin === this.#base.origin ? this.#sendOwn(url.href, headers) : this.#send(url, headers));
    }
    if (response.statusCode === 200 || response.statusCode === 206) return response;
    const said = parseQuietly(errorsSchema, (await bytesOf(response)).toString())?.errors[0]?.message;
    throw this.#failure(url, response.statusCode, said);
  }

  #failure({ host }: URL, status: number, said?: string): Error {
    const { name, registry } = this.#reference;
    const answer = `${host} answered ${status}${said ? ` (${said.slice(0, 200)})` : ""}`;
    if (status === 429 || status >= 500) return new PassingFailure(answer);
    const isDenied = status === 401 || status === 403;
    const fix = isDenied ? `Check the name, and log in: docker login ${registry}` : "Check the name and the tag.";
    return imageError(`cannot pull ${name}: ${answer}`, fix);
  }

  async #answer(challenge: string): Promise<string> {
    const { registry, repository } = this.#reference;
    const { scheme, parameters } = parseChallenge(challenge);
    const { basic, identityToken, registryToken } = await loginFor(registry, this.#workspace);
    if (scheme === "basic" && basic) return `Basic ${basic}`;
    const realm = scheme === "bearer" && URL.parse(parameters.get("realm") ?? "");
    if (!realm) throw this.#failure(this.#base, 401);
    if (registryToken) return `Bearer ${registryToken}`;
    const wanted = { service: parameters.get("service") ?? registry, scope: `repository:${repository}:pull` };
    let response: Response;
    if (identityToken) {
      const form = { ...wanted, grant_type: "refresh_token", client_id: "cofferdam", refresh_token: identityToken };
      const headers = { "content-type": "application/x-www-form-urlencoded" };
      response = await this.#send(realm, headers, `${new URLSearchParams(form)}`);
    } else {
      for (const [key, value] of Object.entries(wanted)) realm.searchParams.set(key, value);
      response = await this.#send(realm, basic ? { authorization: `Basic ${basic}` } : {});
    }
    const answer = parseQuietly(tokenSchema, (await bytesOf(response)).toString());
    const token = answer?.token || answer?.access_token;
    if (response.statusCode === 200 && token) return `Bearer ${token}`;
    throw this.#failure(realm, response.statusCode === 200 ? 401 : response.statusCode);
  }
}
