/** A person at a real terminal: tmux is the terminal, and types the keys. */
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { CLI, cli, directory, on, sandbox } from "../../conformance/harness.ts";
import { held, PATIENT } from "../../support/approvals.ts";

const COFFERDAM = `${process.execPath} ${CLI}`;

function openTerminal() {
  const socket = join(directory(), "tmux");
  const tmux = (...args) =>
    execFileSync("tmux", ["-u", "-S", socket, "-f", "/dev/null", ...args], { encoding: "utf8" });
  tmux("new-session", "-d", "-x", "150", "-y", "200", "-c", directory(), "env PS1=host: bash --norc");
  onTestFinished(() => void tmux("kill-server"));
  return {
    type: (keys) => tmux("send-keys", "-l", keys),
    shows: (pattern) => expect.poll(() => tmux("capture-pane", "-p").trimEnd(), PATIENT).toMatch(pattern),
  };
}

test("--watch takes only what is typed for the prompt that is showing", async () => {
  const box = await sandbox("container");
  const { type, shows } = openTerminal();
  const prompts = async () => shows(new RegExp(`Approve ${(await held(box))[0].id.slice(0, 8)}\\? \\[.*\\]$`));
  type(`${COFFERDAM} approvals --watch\r`);
  await shows(/Waiting for held actions/);

  type("y\ry");
  const client = new AbortController();
  const first = box.authorize({ tool: "first", signal: client.signal });
  await prompts();
  type("y");
  await shows(/\] y$/);

  client.abort();
  const second = box.authorize({ tool: "second", input: { lines: [...Array(30).fill(0), "the end"] } });
  await shows(/no longer held. Press Enter to go on.$/);
  type("y\r");
  await prompts();
  expect((await first).allowed).toBe(false);

  type("y\r");
  await shows(/the end.*Some of it had been cut.*\]$/s);
  expect(box.approvals()).toHaveLength(1);
  type("y 5\r");
  expect((await second).allowed).toBe(true);
  expect(box.events().findLast(({ type }) => type === "approval")).toMatchObject({ via: "cli", uses: 5 });

  const third = box.authorize({ tool: "third" });
  await prompts();
  type("n ask me tomorrow\r");
  expect(await third).toMatchObject({ allowed: false, reason: expect.stringContaining("ask me tomorrow") });
  await shows(/Denied.$/);
  type("\x03");
  await shows(/host:$/);
});

test("nothing is shown or approved on a terminal that a live workload draws on", async () => {
  const box = await sandbox("container");
  const verdict = box.authorize({ tool: "send" });
  const [{ id }] = await held(box);
  const { type, shows } = openTerminal();
  const workload = "-- sh -c 'echo draw\"\"ing; exec sleep 600'";
  const attempts = `for words in "approve ${id}" approvals "approvals --watch"; do ${COFFERDAM} $words; done`;

  for (const start of [`run ${on("container").join(" ")} ${workload} 2>&1 | cat`, `exec ${box.id} ${workload}`]) {
    type(`clear; ${COFFERDAM} ${start} &\r`);
    await shows(/drawing/);
    type(`${attempts}; echo tri""ed\r`);
    await shows(/(can draw on this terminal.*){3}tried/s);
    type('kill %%; wait; echo end""ed\r');
    await shows(/ended/);
    await expect.poll(async () => JSON.parse((await cli(["ps", "--json"])).stdout), PATIENT).toHaveLength(1);
  }
  expect(box.approvals()).toHaveLength(1);
  type(`${COFFERDAM} approve ${id}\r`);
  expect((await verdict).allowed).toBe(true);
});
