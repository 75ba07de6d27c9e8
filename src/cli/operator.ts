/** Where a command acts: on this user's runs, or with `--server` on a tenant's there. */
import type { Operator } from "../assessment/operator.ts";

export interface ServerFlag {
  server?: string;
}

export async function connectTo(server: string, keepsAlive = false) {
  return new (await import("../client/connection.ts")).Connection(server, keepsAlive);
}

export async function operatorFor({ server }: ServerFlag): Promise<Operator> {
  if (server === undefined) return (await import("../assessment/operator.ts")).localOperator();
  return (await import("../client/operator.ts")).remoteOperator(await connectTo(server, true));
}

/** For the commands that act on one live run there. */
export async function runOn(server: string, reference: string) {
  const connection = await connectTo(server);
  const { id } = await connection.call("run", {}, { id: reference });
  return { connection, id };
}
