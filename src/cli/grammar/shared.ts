import { reclaim } from "../../sandbox/runs/reclaim.ts";
import { complain } from "../output.ts";

export const RUN = "an id, a unique prefix of one, or last";
export const JSON_FLAG = ["--json", "print JSON"] as const;

export const append = (value: string, earlier: string[] = []) => [...earlier, value];

/** Commander passes the arguments, then the options, then the command itself. A number returned is the exit code. */
export function handler<Args extends unknown[]>(
  load: () => Promise<(...args: Args) => Promise<unknown>>,
  reclaims = true,
) {
  return async (...args: unknown[]) => {
    if (reclaims) for (const warning of await reclaim()) complain(warning);
    const code = await (await load())(...(args.slice(0, -1) as Args));
    if (typeof code === "number") process.exitCode = code;
  };
}
