/** Stands in for three vendors' model APIs. The model runs one shell command, then replies in two parts. */
import { text } from "node:stream/consumers";

export const REPLY = ["The greeting had a typo, ", "which is now fixed."];

/** Each dialect gives the events of both turns. */
const anthropic = {
  *call(command) {
    yield* anthropic.open({ type: "tool_use", id: "toolu_1", name: "Bash", input: {} });
    yield anthropic.delta({ type: "input_json_delta", partial_json: JSON.stringify({ command }) });
    yield* anthropic.close("tool_use");
  },
  begin: () => [...anthropic.open({ type: "text", text: "" }), anthropic.delta({ type: "text_delta", text: REPLY[0] })],
  end: () => [anthropic.delta({ type: "text_delta", text: REPLY[1] }), ...anthropic.close("end_turn")],
  open: (content_block) => [
    {
      type: "message_start",
      message: {
        id: `msg_${content_block.type}`,
        role: "assistant",
        model: "stand-in",
        content: [],
        usage: { input_tokens: 1 },
      },
    },
    { type: "content_block_start", index: 0, content_block },
  ],
  delta: (delta) => ({ type: "content_block_delta", index: 0, delta }),
  close: (stop_reason) => [
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: 1 } },
    { type: "message_stop" },
  ],
};

const openai = {
  call: (cmd) =>
    openai.close({
      type: "function_call",
      call_id: "call_1",
      name: "exec_command",
      arguments: JSON.stringify({ cmd }),
    }),
  begin: () => [
    { type: "response.output_item.added", item: openai.message("") },
    { type: "response.output_text.delta", delta: REPLY[0] },
  ],
  end: () => [{ type: "response.output_text.delta", delta: REPLY[1] }, ...openai.close(openai.message(REPLY.join("")))],
  message: (text) => ({ type: "message", id: "msg_1", role: "assistant", content: [{ type: "output_text", text }] }),
  close: (item) => [
    { type: "response.output_item.done", item },
    { type: "response.completed", response: { id: "resp_1" } },
  ],
};

function google(wrap) {
  const chunk = (part, finishReason?) => [
    wrap({ candidates: [{ content: { role: "model", parts: [part] }, finishReason }] }),
  ];
  return {
    call: (command) => chunk({ functionCall: { name: "run_shell_command", args: { command } } }, "STOP"),
    begin: () => chunk({ text: REPLY[0] }),
    end: () => chunk({ text: REPLY[1] }, "STOP"),
  };
}

const DIALECTS = [
  [/^POST api.anthropic.com\/v1\/messages$/, anthropic],
  [/^POST (api.openai.com\/v1|chatgpt.com\/backend-api\/codex)\/responses$/, openai],
  [/^POST generativelanguage.googleapis.com\/.*:streamGenerateContent$/, google((response) => response)],
  [/^POST cloudcode-pa.googleapis.com\/.*:streamGenerateContent$/, google((response) => ({ response }))],
] as const;

/** What a signed-in CLI asks about its account before it starts. */
const ACCOUNT = {
  "GET chatgpt.com/backend-api/wham/accounts/check": {
    accounts: [
      { id: "example", workspace_backend_origin: "https://chatgpt.com", account_routing_override: "NO_CONSTRAINT" },
    ],
  },
  "POST cloudcode-pa.googleapis.com/v1internal:listExperiments": {},
  "POST oauth2.googleapis.com/tokeninfo": { expires_in: 3000, scope: "email" },
  "GET www.googleapis.com/oauth2/v2/userinfo": { email: "user@example.test" },
  "POST cloudcode-pa.googleapis.com/v1internal:loadCodeAssist": {
    currentTier: { id: "standard-tier" },
    cloudaicompanionProject: "example",
  },
};

/** A request handler. The reply's second part waits for `firstPartShown`, which proves that nothing buffers it. */
export function standIn(command: string, firstPartShown: Promise<unknown>) {
  const turns: Record<string, string>[] = [];
  const handler = async (request, response) => {
    await text(request);
    const route = `${request.method} ${request.headers.host.replace(/:\d+$/, "")}${request.url.split("?")[0]}`;
    const [, dialect] = DIALECTS.find(([pattern]) => pattern.test(route)) ?? [];
    if (!dialect) {
      const status = request.headers.upgrade ? 426 : ACCOUNT[route] ? 200 : 404;
      return response
        .writeHead(status, { "content-type": "application/json" })
        .end(JSON.stringify(ACCOUNT[route] ?? {}));
    }
    turns.push(request.headers);
    response.writeHead(200, { "content-type": "text/event-stream" });
    const send = (events) => {
      for (const event of events)
        response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
    };
    if (turns.length > 1) {
      send(dialect.begin());
      await firstPartShown;
      send(dialect.end());
    } else {
      send(dialect.call(command));
    }
    response.end();
  };
  return { handler, turns };
}
