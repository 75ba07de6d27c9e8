import { chmodSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { directoryWith } from "../support/servers/program.ts";
import { SECRET, withKey } from "./open-broker.ts";

const fileWith = (content) => join(directoryWith({ key: content }), "key");
const shell = (script, more = {}) => ({ command: ["sh", "-c", script], ...more });

test.each([SECRET, `${SECRET}\n`, `\uFEFF${SECRET}\r\n`, `\n  ${SECRET} \n\n`])("a file saved as %j", async (text) => {
  const path = fileWith(text);
  const { token, broker } = await withKey({ from: `file:${path}` });
  expect(await token()).toBe(SECRET);
  expect(broker.hostPaths).toEqual([path]);
});

test("a command's words reach it as they are", async () => {
  expect(await (await withKey({ from: { command: ["printf", "%s", "$HOME;`id`"] } })).token()).toBe("$HOME;`id`");
});

test.each([
  ["$TEST_MISSING is not set", () => "env:TEST_MISSING"],
  ["there is no such file", () => `file:${directoryWith()}/key`],
  ["not a regular file", () => `file:${directoryWith()}`],
  ["is empty", () => `file:${fileWith("\n")}`],
  ["is not UTF-8", () => `file:${fileWith(Buffer.from(`\uFEFF${SECRET}`, "utf16le"))}`],
  ["has several lines", () => `file:${fileWith(`${SECRET}\r\nX-Other: 1`)}`],
  ["larger than 1", () => `file:${fileWith(SECRET.repeat(50_000))}`],
  ["cannot start (ENOENT)", () => ({ command: ["cofferdam-no-such-program"] })],
  ["exited with 3", () => shell('echo "$TEST_KEY"; echo "$TEST_KEY" >&2; exit 3')],
  ["printed more than", () => ({ command: ["head", "-c", "2000000", "/dev/zero"] })],
])("the run does not start: %s", async (cause, from) => {
  const { message } = await withKey({ from: from() }).catch((error) => error);
  expect(message).toContain(cause);
  expect(message).toMatch(/^the credential KEY: .+\n {2}\S/);
  expect(message).not.toContain(SECRET);
});

test("a command that hangs is ended with its children", async () => {
  const pidFile = fileWith("");
  await expect(withKey({ from: shell(`sleep 20 & echo $! > ${pidFile}; wait`, { timeout: "1s" }) })).rejects.toThrow(
    "no answer within 1s",
  );
  const pid = readFileSync(pidFile, "utf8").trim();
  await vi.waitFor(() =>
    expect(() => expect(readFileSync(`/proc/${pid}/cmdline`, "utf8")).toContain("sleep")).toThrow(),
  );
});

test("a program that a workspace installed is never the command", async () => {
  const program = "#!/bin/sh\necho planted-value";
  const root = directoryWith({ "node_modules/.bin/get-key": program, "bin/get-key": program });
  const from = (directory) => {
    chmodSync(join(root, directory, "get-key"), 0o755);
    vi.stubEnv("PATH", join(root, directory));
    return withKey({ from: { command: ["get-key"] } });
  };
  await expect(from("node_modules/.bin")).rejects.toThrow("cannot start");
  expect(await (await from("bin")).token()).toBe("planted-value");
});

test("with refresh, a replaced secret is picked up, and a removed one is not used again", async () => {
  const path = fileWith(SECRET);
  const [once, again] = [
    await withKey({ from: `file:${path}` }),
    await withKey({ from: `file:${path}`, refresh: "20ms" }),
  ];
  writeFileSync(path, "the-next-value");
  await sleep(30);
  expect([await once.token(), await again.token()]).toEqual([SECRET, "the-next-value"]);
  rmSync(path);
  await sleep(30);
  await expect(again.token()).rejects.toThrow("KEY is not available");
});
