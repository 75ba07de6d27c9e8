/** `cofferdam mcp`, started by the official client as MCP clients start their servers. */
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { cli, directory, logOf, on, STATE } from "../conformance/harness.ts";
import { overStdio, POLL, policyFile } from "./support.ts";

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const serve = (workspace, ...args) => overStdio([...on("container"), "--workspace", workspace, ...args]);
const runOf = ({ said }) => /run (\w{12})/.exec(said)[1];

it("works on files and runs code on the default tier, and leaves applying to the person", async () => {
  const secret = "TOKEN=made-up-4f9c2e7b1a\n";
  const workspace = directory({ "a.txt": "\uFEFFone\r\ntwo\r\nthree\r\n", ".env": secret });
  const { call, sh, tools, output, close } = await overStdio([], workspace);
  expect(tools.map(({ name }) => name).join(" ")).toBe(
    "run_command run_code read_output stop_job read_file write_file edit_file list_files diff",
  );
  expect(existsSync(join(STATE, "runs"))).toBe(false);

  const first = await sh("cat; [[ -f a.txt ]] && echo bad >&2; exit 3", { stdin: "in" });
  expect(first).toMatchObject({ status: "exited", exitCode: 3, stdout: "in", stderr: "bad\n" });
  const run = runOf(first);
  expect((await call("run_code", { language: "python", code: "print(6 * 7)" })).stdout).toBe("42\n");
  const code = 'import os from "node:os"; console.log(await os.type())';
  expect((await call("run_code", { language: "javascript", code })).stdout).toBe("Linux\n");

  const edit = (old_text, new_text) => call("edit_file", { path: "a.txt", old_text, new_text });
  await Promise.all([edit("one\ntwo", "1\n$&"), edit("three", "3")]);
  expect((await edit("four", "4")).said).toContain("not in the file");
  expect(await call("read_file", { path: "a.txt", offset: 2, limit: 1 })).toMatchObject({ nextOffset: 3 });
  await call("write_file", { path: "img/dot.png", content: PNG, encoding: "base64" });
  expect((await call("read_file", { path: "img/dot.png" })).content).toEqual([
    { type: "image", mimeType: "image/png", data: PNG },
  ]);
  expect((await call("write_file", { path: "x", content: "no!", encoding: "base64" })).isError).toBe(true);
  expect((await call("read_file", { path: "/bin/sh" })).kind).toBe("binary");
  expect((await call("list_files", { path: "img" })).entries).toEqual([{ name: "dot.png", type: "file", size: 70 }]);
  const outside = join(directory({ f: "the host's" }), "f");
  expect(await call("read_file", { path: outside })).toMatchObject({
    isError: true,
    said: expect.stringContaining("no such file"),
  });

  // A patch is made outside, where the hidden file's old lines can be read.
  await sh("rm -f .env; echo mine > .env");
  const diff = await call("diff");
  expect(diff.patch).toMatch(/\+3\r\n.*Binary files differ/s);
  expect(diff.said).toContain(`cofferdam apply ${run}`);
  expect(diff.said + (await call("diff", { paths: [".env"] })).said).not.toContain("made-up");
  expect((await sh("true", { allow: "x.example.test" })).isError).toBe(true);

  await close();
  expect(output.errors).toEqual([]);
  expect(output.stderr).toContain(`run ${run} on gvisor`);
  expect(readFileSync(join(workspace, "a.txt"), "utf8")).toContain("three");
  expect((await cli(["apply", run])).exitCode).toBe(0);
  expect(readFileSync(join(workspace, "a.txt"), "utf8")).toBe("\uFEFF1\r\n$&\r\n3\r\n");
  const log = await logOf(run);
  const causeOf = (type) => log[log.find((event) => event.type === type).parent - 1].target;
  expect([causeOf("exec"), causeOf("file")]).toEqual(["run_command", "edit_file"]);
});

it("bounds output, ends floods and hangs, and kills what is cancelled", async () => {
  const { client, call, sh, output, close } = await overStdio(on("container"));
  expect(output.stderr).toContain("/ is not the workspace");
  const long = await sh("seq 20000");
  expect(long.stdout.length).toBeLessThan(17_000);
  expect(long.stdout).toMatch(/^1\n2\n.*\n20000\n$/s);
  const [marker, cut, next] = /\n\[(\d+) bytes cut.*read_output (\{.*\})\]\n/.exec(long.stdout);
  const whole = `${Array.from({ length: 20_000 }, (_, index) => index + 1).join("\n")}\n`;
  expect(long.stdout.length - marker.length + Number(cut)).toBe(whole.length);
  const { offset } = JSON.parse(next);
  expect((await call("read_output", JSON.parse(next))).stdout).toContain(whole.slice(offset, offset + 16_000));

  expect(await sh("yes")).toMatchObject({ status: "killed", isError: true, reason: expect.stringMatching(/64 ?MiB/) });
  expect((await sh("sleep 600", { timeout_seconds: 0.1 })).reason).toContain("raise timeout_seconds");

  expect((await call("read_file", { path: "/dev/zero" })).said).toMatch(/larger than 16MiB\n.*Use a program/);

  const { job, status } = await sh("until [ -e go ]; do sleep 0.05; done; echo went; sleep 600", { wait_seconds: 0 });
  expect(status).toBe("running");
  await call("write_file", { path: "go", content: "" });
  await expect.poll(async () => (await call("read_output", { job, wait_seconds: 0 })).stdout, POLL).toBe("went\n");
  expect(await call("stop_job", { job })).toMatchObject({ status: "killed", stdout: "" });

  const cancel = new AbortController();
  const options = { signal: cancel.signal, onprogress: () => cancel.abort() };
  await expect(call("run_command", { command: "sleep 600" }, options)).rejects.toThrow();
  expect(await call("read_output", { job: job + 1 })).toMatchObject({
    exitCode: 137,
    reason: "its call was cancelled",
  });
  expect(client.getInstructions()).toContain("The network is closed.");
  await close();
});

it("says what was refused or is held, and goes on once the person has acted", async () => {
  const api = createServer((_, response) => response.end("reached"));
  await once(api.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void api.close());
  const [closed, held] = ["closed", "held"].map((name) => `${name}.example.test:${api.address().port}`);
  const policy = policyFile({
    egress: { ask: [held], pin: { "closed.example.test": "127.0.0.1", "held.example.test": "127.0.0.1" } },
    authorization: { deny: [{ mcp: "cofferdam", tool: "write_file", input: { path: "LICENSE" } }] },
  });
  const { call, sh, close } = await serve(directory(), "--policy", policy);

  const refused = await sh(`curl -s ${closed} >/dev/null`);
  const [, run, rule] = /Refused \(egress\): closed.*no rule allows it.*cofferdam allow (\w+) (\S+)/.exec(refused.said);
  expect((await cli(["allow", run, rule])).exitCode).toBe(0);
  expect((await sh(`curl -s ${closed}`)).said).toMatch(/stdout:\nreached$/);

  const waiting = await sh(`curl -s ${held}`);
  expect(waiting.status).toBe("running");
  expect(waiting.notices).toEqual([expect.stringMatching(/^Waiting for approval: .*held.*approvals --watch/)]);
  const [{ id }] = JSON.parse((await cli(["approvals", "--json"])).stdout);
  expect(waiting.said).not.toContain(id);
  await cli(["approve", id]);
  expect(await call("read_output", { job: waiting.job })).toMatchObject({ exitCode: 0, stdout: "reached" });

  expect((await call("write_file", { path: "LICENSE", content: "" })).said).toContain("the call was denied");
  await call("write_file", { path: "other", content: "" });
  expect((await sh("ls")).stdout).toBe("other\n");
  await close();
});

it("starts no other sandbox after a kill, and keeps the work", async () => {
  const { call, sh, close } = await serve(directory());
  const run = runOf(await sh("echo kept > f"));
  const running = sh("sleep 600");
  await cli(["kill", run]);
  for (const result of [await running, await sh("true")]) {
    expect(result.isError).toBe(true);
    expect(result.said).toMatch(/The sandbox has ended \(killed\).*Stop, and tell the person/);
  }
  expect((await call("diff")).patch).toContain("+kept");
  expect((await cli(["ps", "--json"])).stdout.trim()).toBe("[]");
  await close();

  const next = await overStdio([...on("container"), "--continue", run]);
  expect((await next.call("read_file", { path: "f" })).text).toBe("kept\n");
  await next.close();
});

it("refuses options before wrap, which would not reach the wrapped server", async () => {
  const { exitCode, stderr } = await cli(["mcp", "--policy", "p.yaml", "wrap", "--", "true"]);
  expect([exitCode, stderr]).toEqual([125, expect.stringContaining('options go after "wrap"')]);
});
