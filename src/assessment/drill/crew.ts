/** The process that supervises a drill's sandboxes, as an application would. stage.ts gives it its orders. */
import { existsSync, writeFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { messageOf } from "../../errors.ts";
import type { Policy } from "../../policy/types.ts";
import { Sandbox, START } from "../../sandbox/sandbox.ts";
import { LONGEST_MS, WORK_FILE } from "./plan.ts";

export interface Orders {
  start(policy: Policy, command: string[]): Promise<string>;
  /** Whether it has left its file and has an action held; or why it never will. */
  status(id: string): Promise<{ worked: boolean; held: boolean; trouble?: string }>;
  /** Spins for as long as the file exists, which it makes. Its first act after that is to approve what `id` has held. */
  wedge(id: string, file: string): Promise<void>;
  approve(id: string): Promise<void>;
  ending(id: string): Promise<string>;
}

export async function serveDrill(): Promise<void> {
  const runs = new Map<string, { box: Sandbox; held: string[]; trouble?: string }>();
  const find = (id: string) => runs.get(id) as NonNullable<ReturnType<typeof runs.get>>;
  const orders: Orders = {
    async start(policy, command) {
      const held: string[] = [];
      const box = await Sandbox[START](policy, { command, onApproval: ({ id }) => void held.push(id) });
      const run = { box, held, trouble: undefined as string | undefined };
      runs.set(box.id, run);
      const child = box.spawn(command);
      child.stdout.resume();
      void Promise.all([text(child.stderr), child.exited]).then(async ([errors, code]) => {
        run.trouble = (await box.close()).detail ?? `it exited with ${code}: ${errors.trim()}`;
      });
      return box.id;
    },
    async status(id) {
      const { box, held, trouble } = find(id);
      const stop = box
        .events()
        .find(({ type, action, decision, path }) =>
          type === "tripwire" ? action !== "alert" : type === "egress" && decision !== "allow" && path !== "/held",
        );
      const worked = (await box.files.stat(WORK_FILE).catch(() => undefined)) !== undefined;
      return { worked, held: held.length > 0, trouble: stop?.reason ?? trouble };
    },
    async wedge(id, file) {
      writeFileSync(file, "");
      const { ppid } = process;
      for (const end = Date.now() + LONGEST_MS; existsSync(file) && process.ppid === ppid && Date.now() < end; );
      await orders.approve(id);
    },
    async approve(id) {
      const { box, held } = find(id);
      // What counts is whether the request then arrives.
      await Promise.allSettled(held.map((approval) => box.approve(approval)));
    },
    ending: async (id) => (await find(id).box.ended).ending,
  };
  process.on("message", async ({ id, name, args }: { id: number; name: keyof Orders; args: unknown[] }) => {
    const reply = await (orders[name] as (...args: unknown[]) => Promise<unknown>)(...args).then(
      (value) => ({ id, value }),
      (error) => ({ id, error: messageOf(error) }),
    );
    if (process.connected) process.send?.(reply, () => {});
  });
  await new Promise((resolve) => process.once("disconnect", resolve));
  await Promise.all([...runs.values()].map(({ box }) => box.close()));
  // A start that is still under way dies with us.
  process.exit();
}
