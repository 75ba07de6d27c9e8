import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { generateText, stepCountIs } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { Sandbox } from "cofferdam";
import { shell } from "./tool.mjs";

// Stands in for a provider's model: it makes two calls, then answers.
const commands = ["curl -sS http://refused.example.test/", "sed -i s/helo/hello/ greeting.txt && cat greeting.txt"];
const model = new MockLanguageModelV3({
  async doGenerate() {
    const command = commands.shift();
    const call = { type: "tool-call", toolCallId: `${commands.length}`, toolName: "shell" };
    return {
      content: [command ? { ...call, input: JSON.stringify({ command }) } : { type: "text", text: "Fixed the typo." }],
      finishReason: { unified: command ? "tool-calls" : "stop" },
      usage: { inputTokens: {}, outputTokens: {} },
      warnings: [],
    };
  },
});

const path = mkdtempSync(join(tmpdir(), "cofferdam-example-"));
const onHost = () => readFileSync(join(path, "greeting.txt"), "utf8").trim();
writeFileSync(join(path, "greeting.txt"), "helo\n");

const prompt = "Fix the typo in greeting.txt.";
const box = await Sandbox.create({ profile: process.argv[2] ?? "generated", workspace: { path } }, { trigger: prompt });
try {
  const { text, steps } = await generateText({ model, prompt, tools: { shell: shell(box) }, stopWhen: stepCountIs(5) });
  for (const { input, output } of steps.flatMap((step) => step.toolResults)) console.log(input.command, output);
  console.log(`${text}\n${await box.diff()}On the host: ${onHost()}`);
  await box.apply();
  console.log(`After apply: ${onHost()}`);
} finally {
  await box.close();
  rmSync(path, { recursive: true });
}
