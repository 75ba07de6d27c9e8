import { afterAll, beforeAll, describe, test } from "vitest";
import { missingLab, startLab } from "./start.mjs";

export { IMAGE } from "./start.mjs";

export interface Lab {
  /** Runs a command beside the server, where `docker` or `kubectl` is on PATH and aims at it. */
  run(
    command: string[],
    options?: { input?: string; env?: Record<string, string>; cwd?: string },
  ): Promise<{ code: number; stdout: string; stderr: string }>;
  /** The same, for a command that must succeed. Gives its output. */
  output(command: string[], input?: string): Promise<string>;
}

/** A suite that shares one lab. Without root and the downloads it is skipped, or fails under COFFERDAM_TEST_ALL. */
export function describeInLab(kind: "docker" | "kubernetes", title: string, body: (lab: Lab) => void) {
  const reason = missingLab(kind);
  if (reason) {
    return test(title, ({ skip }) => {
      if (process.env.COFFERDAM_TEST_ALL) throw new Error(reason);
      skip(reason);
    });
  }
  describe(title, () => {
    let lab;
    beforeAll(async () => {
      lab = await startLab(kind);
    }, 120_000);
    afterAll(() => lab?.close());
    body({ run: (...args) => lab.run(...args), output: (...args) => lab.output(...args) });
  });
}
