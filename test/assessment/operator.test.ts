import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { localOperator } from "../../src/assessment/operator.ts";
import { directory, sandbox } from "../conformance/harness.ts";
import { held } from "../support/approvals.ts";

const everyone = localOperator();

test("a tenant's operator can neither see nor touch another's run", async () => {
  const own = await sandbox("container", { tenant: "acme", agent: "fixer" });
  const other = await sandbox("container", { tenant: "globex", agent: "fixer" });
  await other.sh("echo work > file");
  const asked = other.authorize({ tool: "send", input: {} });
  const [{ id }] = await held(other);
  const acme = localOperator({ tenant: "acme" });

  expect(await everyone.runs(), "the control").toMatchObject([{ id: own.id }, { id: other.id }]);
  expect(await acme.runs({ all: true })).toMatchObject([{ id: own.id, status: "live" }]);
  expect(await acme.run("last")).toMatchObject({ id: own.id });
  for (const name of ["run", "events", "chain", "verify", "changes", "diff", "apply", "discard", "radius"]) {
    await expect(acme[name](other.id), name).rejects.toThrow(`there is no run ${other.id}\n`);
  }
  expect(JSON.stringify(await everyone.radius(own.id)), "the control").toContain("globex");
  expect(JSON.stringify(await acme.radius(own.id))).not.toContain("globex");

  expect(await acme.approvals()).toEqual({ held: [], silent: [] });
  await expect(acme.approvals({ run: other.id })).rejects.toThrow("there is no run");
  await expect(acme.answer(id, { approved: true })).rejects.toThrow("is not held");
  await localOperator({ tenant: "globex" }).answer(id, { approved: false });
  expect(await asked).toMatchObject({ allowed: false });

  await expect(acme.kill({ run: other.id })).rejects.toThrow("there is no run");
  await expect(acme.kill({})).rejects.toThrow("say which runs");
  expect(await acme.kill({ tenant: "globex" })).toEqual([]);
  expect(await acme.kill({ agent: "fixer" })).toMatchObject([{ id: own.id }]);
  expect(await acme.kill({ all: true })).toEqual([]);
  expect(await other.exec(["true"])).toMatchObject({ exitCode: 0 });

  await other.close();
  await expect(acme.discard(other.id)).rejects.toThrow("there is no run");
  expect(await everyone.run(other.id)).toMatchObject({ status: "unapplied", tenant: "globex" });

  const { events } = await acme.events(own.id);
  const first = await acme.events(own.id, { after: 1, limit: 2 });
  const rest = await acme.events(own.id, { cursor: first.cursor });
  expect([first.more, rest.more, rest.live]).toEqual([true, false, false]);
  expect([...first.events, ...rest.events]).toEqual(events.slice(1));
});

test("with stamps, no kind of change is applied that differs from what was shown", async () => {
  const path = directory({ kept: "old\n", gone: "old\n" });
  const git = "git -c user.name=a -c user.email=a@example.test";
  execFileSync("sh", ["-c", `git init -q; git add .; ${git} commit -qm one`], { cwd: path });
  const box = await sandbox("container", { workspace: { path } });
  await box.sh(`echo new > kept; ln -s kept link; ${git} commit -qam two; git branch side`);
  const stamps = async () => (await everyone.diff(box.id)).changes.flatMap(({ stamp }) => stamp ?? []);
  for (const [script, changed] of [
    ["echo NEW > kept", "kept"],
    ["chmod +x kept", "kept"],
    ["ln -sf gone link", "link"],
    ["rm gone", "gone"],
    ["echo > added", "added"],
    ["git branch -f side HEAD~", ".git/refs/heads/side"],
    ["git update-index --chmod=+x kept", ".git/index"],
  ]) {
    const shown = await stamps();
    expect(await box.sh(script)).toMatchObject({ exitCode: 0 });
    const { applied, conflicts } = await everyone.apply(box.id, { shown, keepBoth: true });
    expect([applied, conflicts.map((one) => one.path)], script).toEqual([[], expect.arrayContaining([changed])]);
  }
  expect(readFileSync(join(path, "kept"), "utf8")).toBe("old\n");

  const shown = await stamps();
  const paths = (await everyone.changes(box.id)).changes.flatMap((change) => (change.leftOut ? [] : change.path));
  await box.close();
  expect(await everyone.apply(box.id, { paths, shown }), "the control").toMatchObject({ conflicts: [] });
  expect(readFileSync(join(path, "kept"), "utf8")).toBe("NEW\n");
  expect(execFileSync("git", ["log", "--format=%s"], { cwd: path, encoding: "utf8" })).toBe("two\none\n");
});
