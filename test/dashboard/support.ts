/** The built command's dashboard, and real Chromium. */
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";
import { afterAll, afterEach, beforeAll, expect, vi } from "vitest";
import { CLI, STATE } from "../conformance/harness.ts";
import { PATIENT } from "../support/approvals.ts";

export const eventually = (look) => expect.poll(look, PATIENT);

/** One server and one browser for the test file. `open` gives a page that is signed in, and closes with the test. */
export function dashboard() {
  const links = [];
  const problems = [];
  let server;
  const ui = {
    links,
    origin: "",
    browser: undefined,
    context: undefined,
    async open(route = "") {
      const page = await ui.context.newPage();
      page.setDefaultTimeout(PATIENT.timeout);
      page.on("pageerror", (error) => problems.push(error.message));
      page.on("console", (line) => /Security Policy|Trusted/.test(line.text()) && problems.push(line.text()));
      page.on("request", (request) => request.url().startsWith(`${ui.origin}/`) || problems.push(request.url()));
      await page.goto(route.startsWith("http") ? route : `${ui.origin}/#${route}`);
      await page.locator("main").waitFor();
      return page;
    },
  };
  beforeAll(async () => {
    server = spawn(process.execPath, [CLI, "ui", "--json"], { stdio: ["ignore", "pipe", "inherit"] });
    createInterface(server.stdout).on("line", (line) => links.push(JSON.parse(line).link));
    // So that the browser's own background requests go nowhere.
    const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
    const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
    ui.browser = await chromium.launch({ executablePath, args });
    ui.context = await ui.browser.newContext();
    await vi.waitUntil(() => links.length === 1, PATIENT);
    ui.origin = new URL(links[0]).origin;
    await (await ui.open(links[0])).close();
    await vi.waitUntil(() => links.length === 2, PATIENT);
  });
  afterEach(async () => {
    await Promise.all(ui.context.pages().map((page) => page.close()));
    expect(problems.splice(0), "errors in the page, and requests to elsewhere").toEqual([]);
  });
  afterAll(async () => {
    await ui.browser?.close();
    server.kill("SIGINT");
    expect(await once(server, "exit")).toEqual([0, null]);
  });
  return ui;
}

/** Adds to a log that no run wrote, and that is therefore unsigned. A string goes in as it is. */
export function writeLog(run, events) {
  const time = "2026-01-01T00:00:00.000Z";
  const lines = events.map((one) => (typeof one === "string" ? one : `${JSON.stringify({ ...one, time, run })}\n`));
  mkdirSync(join(STATE, "runs", run), { recursive: true });
  appendFileSync(join(STATE, "runs", run, "events.jsonl"), lines.join(""));
}
