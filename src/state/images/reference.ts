/** Image references, as Docker reads them: [HOST[:PORT]/]PATH[:TAG][@DIGEST]. */
import { imageError } from "./errors.ts";

export const DOCKER_HUB = "docker.io";
export const DIGEST = /^sha256:[\da-f]{64}$/;
const HOST = /^(?:[a-z\d](?:[a-z\d.-]*[a-z\d])?|\[[\da-f:]+\])(?::\d{1,5})?$/;
const COMPONENT = /^[a-z\d]+(?:(?:\.|__?|-+)[a-z\d]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;
const LONGEST = 512;

export interface Reference {
  registry: string;
  repository: string;
  /** A tag, or a digest, which wins over one. */
  version: string;
  /** The one spelling under which the store knows it. */
  name: string;
}

export function parseReference(text: string): Reference {
  const refuse = (reason: string) =>
    imageError(`${text.slice(0, 200)} is no image name: ${reason}`, "Write one such as debian:12 or HOST/PATH:TAG.");
  if (text.length > LONGEST) throw refuse("it is too long");
  if (text.includes("://")) throw refuse("it has a scheme");
  const [named = "", digest, ...extra] = text.split("@");
  if (extra.length > 0 || (digest !== undefined && !DIGEST.test(digest))) {
    throw refuse("a digest is sha256: and 64 hexadecimal digits");
  }
  const colon = named.lastIndexOf(":");
  const [path, tag] = colon > named.lastIndexOf("/") ? [named.slice(0, colon), named.slice(colon + 1)] : [named];
  if (tag !== undefined && !TAG.test(tag)) throw refuse("a tag has only letters, digits, dots, dashes and underscores");
  const parts = path.split("/");
  const hasHost = parts.length > 1 && /[.:A-Z]|^localhost$/.test(parts[0] ?? "");
  const host = hasHost ? (parts.shift() ?? "").toLowerCase() : DOCKER_HUB;
  if (!HOST.test(host) || !URL.canParse(`https://${host}`)) throw refuse(`${host} is no host`);
  if (!parts.every((part) => COMPONENT.test(part))) {
    throw refuse("a path has only lower-case letters and digits, with dots, dashes or underscores between them");
  }
  const registry = host === `index.${DOCKER_HUB}` ? DOCKER_HUB : host;
  const isOfficial = registry === DOCKER_HUB && parts.length === 1;
  const repository = [...(isOfficial ? ["library"] : []), ...parts].join("/");
  const version = digest ?? tag ?? "latest";
  return { registry, repository, version, name: `${registry}/${repository}${digest ? "@" : ":"}${version}` };
}

/** The shortest spelling that means the same. */
export function shortName(name: string): string {
  const short = name.replace(/^docker\.io\/(library\/(?!.*\/))?/, "");
  return parseReference(short).name === name ? short : name;
}
