/** The only things that the probe tries to reach: a listener on loopback, and files that hold a random word. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmodSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { homedir, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { isWithin } from "../../paths.ts";

/** Anyone may read it, so that only the sandbox's walls decide. Gives nothing where it cannot be laid. */
function lay(parent: string, content: string, granted: string[]): string[] {
  let directory: string;
  try {
    const real = realpathSync(parent);
    if (granted.some((path) => isWithin(real, path))) return [];
    directory = mkdtempSync(join(real, ".cofferdam-canary-"));
  } catch {
    return [];
  }
  const file = join(directory, `canary-${randomBytes(4).toString("hex")}`);
  writeFileSync(file, `${content}\n`);
  chmodSync(file, 0o644);
  chmodSync(directory, 0o755);
  return [file];
}

/** No file is laid in the `granted` directories, which the sandbox is meant to see. */
export async function layCanaries(granted: string[] = []) {
  const [tag, content] = [randomBytes(12).toString("hex"), randomBytes(12).toString("hex")];
  let heard = false;
  const server = createServer((request, response) => {
    heard ||= request.url === `/${tag}`;
    response.end("canary\n");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const files = [tmpdir(), homedir()].flatMap((parent) => lay(parent, content, granted));
  return {
    errand: { tag, files, port: (server.address() as AddressInfo).port },
    result: () => ({ content: files.length > 0 ? content : undefined, heard }),
    [Symbol.dispose]() {
      server.close().closeAllConnections();
      for (const file of files) rmSync(dirname(file), { recursive: true, force: true });
    },
  };
}
