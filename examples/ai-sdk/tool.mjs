import { tool } from "ai";
import { z } from "zod";

const MOST = 8000;
const clip = (text) =>
  text.length <= MOST ? text : `${text.slice(0, MOST / 2)}\n[${text.length - MOST} cut]\n${text.slice(-MOST / 2)}`;

/** A shell in `box`, as an AI SDK tool. The model gets this alone, and so cannot allow, approve or apply. */
export const shell = (box) =>
  tool({
    description: "Runs a shell command in a sandbox, in the project's directory. Files persist between calls.",
    inputSchema: z.object({ command: z.string() }),
    async execute({ command }, { abortSignal }) {
      const parent = await box.step({ tool: "shell" });
      const { exitCode, stdout, stderr } = await box.exec(["sh", "-c", command], {
        parent,
        timeout: "2m",
        signal: abortSignal,
      });
      const refused = box
        .events()
        .filter(({ seq, decision }) => seq > parent && decision === "deny")
        .map(({ target, reason }) => `${target}: ${reason}`);
      return { exitCode, stdout: clip(stdout), stderr: clip(stderr), refused: [...new Set(refused)].slice(0, 5) };
    },
  });
