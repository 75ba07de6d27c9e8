import { readFile } from "node:fs/promises";
import { loadMinter } from "../../../src/credentials/minters/index.ts";
import { hostRequest } from "../../../src/host-request.ts";
import { mintSchema } from "../../../src/policy/credentials/minters.ts";

export function minterOf(settings: object, key: string) {
  return loadMinter(mintSchema.parse(settings), {
    run: "test-run",
    key: async () => key,
    read: (source) => readFile(source.slice("file:".length), "utf8"),
    identity: async (audience) => `identity for ${audience}`,
  });
}

export const mintWith = async (settings: object, key: string) => (await minterOf(settings, key)).mint();

/** Calls a test server from the host with a bearer token. */
export function callWith(token: string, { port, ca }, path: string) {
  const headers = { authorization: `Bearer ${token}` };
  return hostRequest(new URL(path, `https://127.0.0.1:${port}`), { headers, ca: [ca] });
}
