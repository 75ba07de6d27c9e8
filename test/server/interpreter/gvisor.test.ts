/** As a user meets it: the built server with its defaults, the three variables, and the package alone. */
import { Sandbox } from "@e2b/code-interpreter";
import { expect, test } from "vitest";
import { cli, spawnServer } from "../harness.ts";
import { PATH, started, stdout } from "./support.ts";

test("code runs, fails and draws on gVisor, and its contexts outlast a pause and go along with a fork", async () => {
  const server = await spawnServer({ tenants: { default: {} } }, { env: { PATH } });
  Object.assign(process.env, server.env);
  const first = await Sandbox.create();
  expect((await cli(["ps", "--json"], { home: server.home })).stdout).toContain('"gvisor"');

  const context = await first.createCodeContext({ cwd: "/tmp" });
  const cells = [
    [{ context }, "n = 1", "n += 1; print(n)"],
    [{ language: "js" }, "let n = 1", "console.log(++n)"],
    [{ language: "bash" }, "n=1", "echo $((++n))"],
  ];
  const counted = (copy) => Promise.all(cells.map(async ([where, , next]) => stdout(await copy.runCode(next, where))));
  await Promise.all(cells.map(([where, start]) => first.runCode(start, where)));
  expect((await first.runCode("n / 0", { context })).error.name).toBe("ZeroDivisionError");

  const waits = "import os, time; print('go')\nwhile not os.path.exists('open'): time.sleep(0.05)";
  const { execution } = await started(first, waits, { context });
  await Promise.all([expect(execution).rejects.toThrow(), first.pause()]);
  await first.connect();
  await first.runCode("touch /tmp/open", { language: "bash" });
  expect(await counted(first)).toEqual(["2\n", "2\n", "2\n"]);
  const [copy] = await first.fork();
  expect(await copy.listCodeContexts()).toContainEqual(context);
  expect(await counted(copy)).toEqual(["3\n", "3\n", "3\n"]);
  expect(await counted(first)).toEqual(["3\n", "3\n", "3\n"]);

  const { results } = await copy.runCode("import matplotlib.pyplot as plt; plt.bar(['n'], [n]); plt.show()", {
    context,
  });
  expect(results).toMatchObject([{ png: expect.stringMatching(/^iVBOR/), chart: { elements: [{ value: 3 }] } }]);
  await Promise.all([first.kill(), copy.kill()]);
}, 180_000);
