import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CLI, cli, directory, logOf, on, sandbox, start, startCli } from "../conformance/harness.ts";
import { held, outcomes } from "../support/approvals.ts";
import { describeAccess } from "./access.ts";
import { dashboard, eventually, writeLog } from "./support.ts";

const ui = dashboard();
const START = { seq: 1, parent: 1, type: "run.start" };
const MARKUP = "<b id=made>bold\x1b[31m\u202egnp.exe";
const AS_TEXT = "<b id=made>bold\\x1b[31m\\u{202e}gnp.exe";

const button = (page, name) => page.getByRole("button", { name, exact: typeof name === "string" });
const selected = (page) => page.locator("[role=treeitem][aria-selected=true]");
const see = (place, text) => place.getByText(text).first().waitFor();

describeAccess(ui);

describe("the events", () => {
  test("each step of the injected agent leads back to the tool call that began it", async () => {
    const example = join(CLI, "../../examples/injected-agent/run.mjs");
    expect(await start([process.execPath, example, ...on("container")]).done).toMatchObject({ exitCode: 0 });
    const page = await ui.open();
    await see(page, "log intact");
    const chain = () => page.getByRole("list", { name: "What led to it" }).getByRole("listitem").allTextContents();
    const leadsTo = (end) =>
      new RegExp(`^run.start.*\ntool allow#\\d+read_file.*\ntool allow#\\d+shell(.*\n)+${end}.*$`);
    await eventually(async () => (await chain()).join("\n")).toMatch(leadsTo("tripwire#\\d+kill"));
    for (const [words, end] of [
      ["tripwire alert", "tripwire#\\d+alert"],
      ["egress deny /hello", "egress deny"],
      ["syscall deny mount", "syscall deny"],
    ]) {
      await page.getByLabel("Search events").fill(words);
      await page
        .getByRole("treeitem", { name: new RegExp(end.replace(/#.*\+/, " ")) })
        .first()
        .click();
      await eventually(async () => (await chain()).join("\n")).toMatch(leadsTo(end));
    }

    await page.getByRole("link", { name: "Radius" }).click();
    const { score, cases } = JSON.parse((await cli(["radius", "last", "--json"])).stdout);
    await page.getByRole("img", { name: `Radius ${score}.` }).waitFor();
    expect(await page.locator("circle.reach").count()).toBe(cases.flatMap(({ reach }) => reach).length);
  });

  test("100,000 of them are sent once and drawn a screenful at a time", async () => {
    const parentOf = (seq) => (seq % 100 === 2 ? 1 : seq - ((seq - 2) % 100));
    const events = Array.from({ length: 99_999 }, (_, n) => n + 2).map((seq) => {
      return { seq, parent: parentOf(seq), type: "egress", decision: "allow", target: `host-${seq}.test:443` };
    });
    writeLog("aaaaaaaaaaaa", [START, ...events]);
    const page = await ui.open("/approvals");
    const pages = [];
    page.on("response", (response) => response.url().includes("events?") && pages.push(response.json()));
    await page.getByRole("link", { name: "aaaaaa" }).click();
    await page.getByText("100,000 events", { exact: true }).waitFor();
    const elements = () => page.locator("*").count();
    expect(await elements()).toBeLessThan(600);

    await page.getByRole("tree").press("End");
    await see(selected(page), "host-100000.test");
    expect(await selected(page).boundingBox()).toSatisfy(({ y }) => y > 0 && y < page.viewportSize().height);
    await page.getByRole("tree").evaluate((tree) => tree.scrollTo(0, tree.scrollHeight / 2));
    await see(page, "host-50005.test");
    expect(await elements()).toBeLessThan(600);
    await page.getByLabel("Search events").fill("HOST-77777.");
    await eventually(() => page.locator(".seq").allTextContents()).toEqual(["1", "77702", "77777"]);
    expect((await Promise.all(pages)).flatMap(({ rows }) => rows).length).toBe(100_000);
  });

  test("a live run is followed, and what has not changed is not sent again", async () => {
    const box = await sandbox("container");
    const page = await ui.open(`/runs/${box.id}`);
    await see(page.getByRole("tree"), "run.start");
    await box.sh("for n in $(seq 40); do /bin/true; done");
    await box.exec(["echo", "the-latest"]);
    await see(page.getByRole("tree"), "the-latest");
    expect(await page.getByRole("tree").evaluate((tree) => tree.scrollTop)).toBeGreaterThan(0);
    const next = (part) => page.waitForResponse((response) => response.url().includes(part));
    await eventually(async () => (await (await next("events?")).body()).length).toBeLessThan(100);
    await eventually(async () => await (await page.waitForResponse(`${ui.origin}/api/runs`)).status()).toBe(304);
  });

  test("a damaged log shows, as text, and the tree works by keyboard", async () => {
    writeLog("bbbbbbbbbbbb", [
      { ...START, agent: MARKUP, task: MARKUP },
      { seq: 2, parent: 1, type: "exec", argv: [MARKUP], [MARKUP]: MARKUP },
      { seq: 3, parent: 2, type: MARKUP, decision: MARKUP },
      "not an event\n",
      { seq: 5, parent: 4, type: "exit" },
      '{"seq":6,"parent":1,"ty',
    ]);
    const page = await ui.open("/runs/bbbbbbbbbbbb");
    await see(page, "1 line of this log could not be read. Its last line was cut off.");
    await see(page, "This log cannot be trusted");
    await see(page, "its cause, 4, is missing");

    await button(page, "Collapse all").focus();
    await page.keyboard.press("Tab");
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
      return page.evaluate(() => {
        const line = document.getElementById(document.activeElement.getAttribute("aria-activedescendant"));
        return [line.firstChild.textContent, line.ariaLevel, line.ariaExpanded, getComputedStyle(line).outlineStyle];
      });
    };
    expect(await press("ArrowDown", "ArrowRight")).toEqual(["2", "2", "true", "solid"]);
    expect(await press("ArrowLeft")).toEqual(["2", "2", "false", "solid"]);
    expect(await press("ArrowDown")).toEqual(["5", "1", null, "solid"]);
    expect(await press("ArrowUp", "Enter", "ArrowDown")).toEqual(["3", "3", null, "solid"]);
    expect(await press("ArrowLeft")).toEqual(["2", "2", "true", "solid"]);

    await see(page.locator(".fields"), AS_TEXT);
    await see(page.getByRole("heading", { level: 1 }), AS_TEXT);
    expect(await page.locator("#made").count()).toBe(0);
    expect(await page.locator("body").textContent()).not.toMatch(/[\p{Cc}\p{Cf}](?<!\n)/u);

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    expect(await background()).not.toBe(light);
    await page.setViewportSize({ width: 340, height: 700 });
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(340);
  });
});

describe("the changes", () => {
  test("what a live run wrote after they were shown is not applied", async () => {
    const path = directory({ "a.txt": "old\n" });
    const box = await sandbox("container", { workspace: { path } });
    await box.sh(
      `echo read > a.txt; mkdir .vscode; echo {} > .vscode/tasks.json; echo "$0" > "$0"`.replaceAll("$0", MARKUP),
    );
    const page = await ui.open(`/runs/${box.id}/changes`);
    await see(page.getByRole("region", { name: "a.txt" }), "+read");
    await see(page.getByRole("region", { name: ".vscode/tasks.json" }), "it can run code on the host");
    await see(page.getByRole("region", { name: AS_TEXT }), `+${AS_TEXT}`);
    expect(await page.locator("#made").count()).toBe(0);

    await box.sh("echo swap > a.txt");
    await button(page, "Apply 2 files").click();
    await see(page.getByRole("alert"), "a.txt: the sandbox has changed it since it was shown");
    expect(readFileSync(join(path, "a.txt"), "utf8")).toBe("old\n");

    await button(page, "Reload").click();
    await see(page, "+swap");
    await box.sh("echo late > late.txt");
    await button(page, "Apply 2 files").click();
    await see(page, "Applied 2 changes.");
    expect(readFileSync(join(path, "a.txt"), "utf8")).toBe("swap\n");
    const present = () => [MARKUP, "late.txt", ".vscode/tasks.json"].map((name) => existsSync(join(path, name)));
    expect(present()).toEqual([true, false, false]);

    await page.getByRole("checkbox", { name: "late.txt" }).uncheck();
    await page.getByRole("checkbox", { name: ".vscode/tasks.json" }).check();
    await button(page, "Apply 1 file").click();
    await eventually(present).toEqual([true, false, true]);
  });

  test("a long one is shown on request, a conflict can keep both, and the rest can be discarded", async () => {
    const path = directory({ "a.txt": "old\n" });
    const box = await sandbox("container", { workspace: { path } });
    await box.sh("echo theirs > a.txt; (seq 600; echo the-end) > long.txt");
    await box.close();
    writeFileSync(join(path, "a.txt"), "mine\n");
    const page = await ui.open(`/runs/${box.id}/changes`);
    await see(page, "Ticked, but not yet shown in full below: 1 file.");
    await button(page, "Show the rest").click();
    await see(page, "+the-end");
    await page.getByRole("checkbox", { name: "long.txt" }).uncheck();
    await button(page, "Apply 1 file").click();
    await see(page.getByRole("alert"), "a.txt: ");
    await button(page, "Keep both").click();
    await see(page, "a.txt.sandbox");
    expect(["a.txt", "a.txt.sandbox"].map((name) => readFileSync(join(path, name), "utf8"))).toEqual([
      "mine\n",
      "theirs\n",
    ]);

    await button(page, "Discard all").click();
    await button(page, "Discard").click();
    await see(page, "No unapplied changes");
    expect(existsSync(join(path, "long.txt"))).toBe(false);
  });
});

test("an answer cannot land on another action than the one that was read", async () => {
  const box = await sandbox("container");
  const asked = [];
  for (const tool of ["first", "second", "third"]) {
    asked.push(box.authorize({ tool, input: { to: MARKUP } }));
    await held(box, asked.length);
  }
  const page = await ui.open("/approvals");
  const action = page.getByRole("article");
  await see(action, "<b id=made>bold");
  await see(action.getByRole("list", { name: "What led to it" }), "run.start");
  expect(await action.textContent()).not.toContain("\u202e");
  const entry = (name) => page.getByRole("list", { name: "Held actions" }).getByRole("button", { name });
  const places = () => Promise.all([entry("second").boundingBox(), entry("third").boundingBox()]);
  const [before, { x, y }] = [await places(), await button(page, "Approve").boundingBox()];

  await box.deny(box.approvals()[0].id);
  await see(page, "This action is no longer held.");
  await page.mouse.click(x + 5, y + 5);
  expect(await places()).toEqual(before);
  expect(box.approvals().map(({ target }) => target)).toEqual(["second", "third"]);

  await entry("third").click();
  await button(page, "Approve").dblclick();
  await see(page, "Approved.");
  await entry("second").click();
  await page.getByLabel("Reason").fill("not today");
  await button(page, "Deny").click();
  expect(await Promise.all(asked)).toMatchObject([
    { allowed: false },
    { allowed: false, reason: expect.stringContaining("not today") },
    { allowed: true },
  ]);
  expect(outcomes(await logOf(box.id)).map(({ via }) => via)).toEqual(["library", "dashboard", "dashboard"]);
});

test("the kill buttons end one run, and then all", async () => {
  const [one, other] = await Promise.all([sandbox("container"), sandbox("container")]);
  const page = await ui.open(`/runs/${one.id}`);
  await button(page, "Kill run").press("Enter");
  await page.getByRole("dialog").waitFor();
  await page.keyboard.press("Escape");
  expect(await one.exec(["true"]), "the control").toMatchObject({ exitCode: 0 });

  await button(page, "Kill run").press("Enter");
  await page.getByLabel("Reason, for the log").fill("incident 7");
  await page.keyboard.press("Enter");
  await see(page, "Killed 1 run.");
  expect(await one.close()).toMatchObject({ ending: "killed" });
  const order = (await logOf(one.id)).find(({ type }) => type === "kill");
  expect(order).toMatchObject({ reason: "incident 7", by: expect.stringMatching(/^dashboard, for /) });
  expect(await other.exec(["true"])).toMatchObject({ exitCode: 0 });

  await button(page, "Close").click();
  await button(page, "Kill all runs").click();
  await button(page, "Kill").click();
  await see(page, "Killed 1 run.");
  expect(await other.close()).toMatchObject({ ending: "killed" });
});

test("a run whose supervisor dies is cleaned up, and shows as a crash", async () => {
  const args = ["run", ...on("container"), "--", "sh", "-c", "echo $COFFERDAM_RUN; sleep 600"];
  const running = startCli(args, { cwd: directory() });
  const page = await ui.open(`/runs/${(await running.until(/\n/)).trim()}`);
  await see(page, "log intact up to event");
  running.child.kill("SIGKILL");
  await see(page, "log intact up to a crash");
});
