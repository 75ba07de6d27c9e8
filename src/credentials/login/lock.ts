import { createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { CofferdamError, errnoOf } from "../../errors.ts";

const PATIENCE_MS = 30_000;
const RETRY_MS = 25;

/**
 * Runs `action` while no other run on this machine does so for this refresh token: a provider that sees one used twice
 * ends the whole login. The lock is an abstract socket's name, which the kernel frees however its holder dies.
 */
export async function whileHolding<Result>(refreshToken: string, action: () => Promise<Result>): Promise<Result> {
  const name = `\0cofferdam-login-${createHmac("sha256", refreshToken).update("lock").digest("hex")}`;
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(RETRY_MS)) {
    const lock = createServer((socket) => socket.destroy());
    try {
      await once(lock.listen({ path: name, exclusive: true }), "listening");
    } catch (error) {
      if (errnoOf(error) === "EADDRINUSE") continue;
      throw error;
    }
    return action().finally(() => lock.close());
  }
  throw new CofferdamError("credential", "another run has been refreshing this login for too long", {
    fix: "Find it with cofferdam ps, and end it",
  });
}
