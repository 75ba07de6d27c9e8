import type { HttpRequest } from "../../policy/ports.ts";

/** Whether any server might take it for a push, however that reads a path. */
export function mayBePush({ hasBody, path, search, headers }: HttpRequest): boolean {
  return hasBody && /git(?:-|%2d)receive(?:-|%2d)pack/i.test(`${path} ${search} ${headers["content-type"]}`);
}
