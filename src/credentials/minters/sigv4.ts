/** Replaces a workload's SigV4 signature, made with a placeholder, by one made with the session's keys. */
import { createHash, createHmac, type Hash, type Hmac } from "node:crypto";
import { SignatureV4 } from "@smithy/signature-v4";
import type { HttpRequest, Outbound, Refusal } from "../../policy/ports.ts";
import { resignChunks } from "./sigv4-chunks.ts";

export interface AwsKeys {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

const PAYLOAD = "x-amz-content-sha256";
const WHOLE_BODY = /^([\da-f]{64}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER)$/;
const SIGNED_CHUNKS = /^STREAMING-AWS4-HMAC-SHA256-PAYLOAD(-TRAILER)?$/;
const PRESIGNING = /^x-amz-(algorithm|credential|date|expires|signedheaders|signature|security-token|content-sha256)$/i;
/** AWS insists on these. The rest stay unsigned, since the gateway may still change framing and encodings. */
const SIGNED_HEADER = /^(host|x-amz-.*|x-amzn-.*|content-(type|md5|encoding))$/;

type Bytes = string | ArrayBuffer | ArrayBufferView;
const viewOf = (data: Bytes) => (data instanceof ArrayBuffer ? Buffer.from(data) : (data as string | Uint8Array));

class Sha256 {
  readonly #hash: Hash | Hmac;
  constructor(secret?: Bytes) {
    this.#hash = secret ? createHmac("sha256", viewOf(secret)) : createHash("sha256");
  }
  update(data: Bytes): void {
    this.#hash.update(viewOf(data));
  }
  async digest(): Promise<Uint8Array> {
    return this.#hash.digest();
  }
}

export function signerFor(credentials: AwsKeys, region: string, service: string): SignatureV4 {
  // S3 alone signs a path as it is. Other services sign it escaped once more.
  return new SignatureV4({ credentials, region, service, sha256: Sha256, uriEscapePath: !service.startsWith("s3") });
}

export async function resign(request: HttpRequest, placeholder: string, keys: AwsKeys): Promise<Outbound | Refusal> {
  const query = new URLSearchParams(request.search);
  const { authorization, "x-amz-security-token": _, ...given } = request.headers;
  const presigned = query.getAll("X-Amz-Credential");
  const inHeader = /^AWS4-HMAC-SHA256 +Credential=([^,\s]+)/.exec(String(authorization))?.[1];
  const claims = [...presigned, ...(authorization ? [inHeader ?? ""] : [])];
  const [, id, region, service] = /^([^/]+)\/\d{8}\/([\w-]+)\/([\w-]+)\/aws4_request$/.exec(claims[0] ?? "") ?? [];
  if (claims.length !== 1 || id !== placeholder || !region || !service || query.has("AWSAccessKeyId")) {
    return {
      refused: "only a request with one SigV4 signature, by this run's placeholder, is signed",
      fix: "Let the AWS SDK take its keys from the environment.",
    };
  }

  if (service === "s3express" && query.has("session")) {
    return {
      refused: "a directory bucket's session is not signed for, since it would put real keys in the sandbox",
      fix: "Set AWS_S3_DISABLE_EXPRESS_SESSION_AUTH=true.",
    };
  }

  // A presigned URL gets its signature in a header too, so that the session token is never part of a URL.
  const parts = request.search.slice(1).split("&");
  const kept = parts.filter((part) => part && !PRESIGNING.test([...new URLSearchParams(part).keys()][0] ?? ""));
  const search = kept.length > 0 ? `?${kept.join("&")}` : "";
  const parameters = new URLSearchParams(search);
  const signer = signerFor(keys, region, service);
  const signingDate = new Date();

  const sign = async (payload: string | undefined, body?: Buffer) => {
    const covered = Object.entries(given).filter(([name]) => SIGNED_HEADER.test(name));
    const headers = Object.fromEntries(covered.map(([name, value]) => [name, [value].flat().join(",")]));
    const signed = await signer.sign(
      {
        method: request.method,
        protocol: "https:",
        hostname: request.host,
        path: service.startsWith("s3") ? escapeReserved(request.path) : request.path,
        query: Object.fromEntries([...parameters.keys()].map((name) => [name, parameters.getAll(name)])),
        headers: payload ? { ...headers, [PAYLOAD]: payload } : headers,
        body,
      },
      { signingDate },
    );
    return { ...given, ...signed.headers };
  };

  const unsigned = presigned.length > 0 && service.startsWith("s3") ? "UNSIGNED-PAYLOAD" : undefined;
  const payload = given[PAYLOAD]?.toString() ?? unsigned;
  if (!payload && request.hasBody) {
    // Outside S3, most SDKs sign the body's hash without sending it.
    return { headers: given, search, signBody: (body) => sign(undefined, body) };
  }
  if (!payload || WHOLE_BODY.test(payload)) return { headers: await sign(payload), search };
  if (!SIGNED_CHUNKS.test(payload)) return { refused: "this kind of streaming signature cannot be signed anew" };

  const headers = await sign(payload);
  const time = String(headers["x-amz-date"]);
  const scope = `${time.slice(0, 8)}/${region}/${service}/aws4_request`;
  let previous = String(headers.authorization).slice(-64);
  const body = resignChunks(async (algorithm, hashes) => {
    previous = await signer.sign([algorithm, time, scope, previous, ...hashes].join("\n"), { signingDate });
    return previous;
  });
  return { headers, search, body };
}

/** S3 checks a signature against the path with every reserved character escaped, however it was sent. */
function escapeReserved(path: string): string {
  return path.replace(/[^\w.~/%-]/g, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`);
}
