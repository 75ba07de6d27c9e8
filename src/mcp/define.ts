/** Registers a tool: its call runs in the session, reports progress, and carries the session's notices. */
import type { ContentBlock, McpServer, ServerContext, ToolAnnotations } from "@modelcontextprotocol/server";
import { z } from "zod";
import { describeHeld } from "./notices.ts";
import type { Call, Session } from "./session.ts";

const PROGRESS_MS = 1000;

export interface Reply<Data> {
  /** Some clients show a model only this, and others only `content`, so each must be whole. */
  data: Data;
  content: string | ContentBlock;
  isError?: boolean;
}

interface Tool<Input extends z.ZodRawShape, Output extends z.ZodRawShape> {
  title: string;
  description: string;
  annotations: ToolAnnotations;
  input: Input;
  output: Output;
  run(input: z.output<z.ZodObject<Input>>, call: Call): Promise<Reply<z.output<z.ZodObject<Output>>>>;
}

export const READS = { readOnlyHint: true, openWorldHint: false };
const NOTICES = z.array(z.string()).optional().describe("From Cofferdam itself: what was refused, waits or has ended");

/** Gives the function that stops it. */
function reportProgress({ mcpReq }: ServerContext, session: Session): () => void {
  const progressToken = mcpReq._meta?.progressToken;
  if (progressToken === undefined) return () => {};
  let progress = 0;
  const timer = setInterval(() => {
    progress++;
    const message = session.box ? (describeHeld(session.box)[0] ?? "Running") : "Starting the sandbox";
    // A client that has gone misses nothing.
    mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, message } }).catch(() => {});
  }, PROGRESS_MS);
  return () => clearInterval(timer);
}

export function definer(server: McpServer, session: Session) {
  return <Input extends z.ZodRawShape, Output extends z.ZodRawShape>(name: string, tool: Tool<Input, Output>) => {
    const { title, description, annotations } = tool;
    // An argument that does not exist, such as `allow`, must not seem to have worked.
    const inputSchema: z.ZodObject = z.strictObject(tool.input);
    const outputSchema: z.ZodObject = z.object({ ...tool.output, notices: NOTICES });
    server.registerTool(
      name,
      { title, description, annotations, inputSchema, outputSchema },
      async (input, context) => {
        const { signal, _meta } = context.mcpReq;
        const stop = reportProgress(context, session);
        const { value, error, notices } = await session
          .call({ tool: name, input, signal, traceparent: _meta?.traceparent }, (call) =>
            tool.run(input as z.output<z.ZodObject<Input>>, call),
          )
          .finally(stop);
        const own = value?.content ?? error ?? "";
        const content: ContentBlock[] = [typeof own === "string" ? { type: "text", text: own } : own];
        if (notices.length > 0)
          content.push({ type: "text", text: notices.map((line) => `[cofferdam] ${line}`).join("\n") });
        if (!value) return { content, isError: true };
        const structuredContent = { ...value.data, ...(notices.length > 0 && { notices }) };
        return { content, structuredContent, isError: value.isError };
      },
    );
  };
}

export type Define = ReturnType<typeof definer>;
