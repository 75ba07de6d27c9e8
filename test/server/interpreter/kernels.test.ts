/** The unmodified package against one sandbox on the container tier. */
import { beforeAll, describe, expect, test } from "vitest";
import { abandon, serveInterpreter, started, stderr, stdout } from "./support.ts";

let server;
let sandbox;
const py = (code, options = {}) => sandbox.runCode(code, options);
const js = (code, options = {}) => sandbox.runCode(code, { language: "js", ...options });
const sh = (code, options = {}) => sandbox.runCode(code, { language: "bash", ...options });

beforeAll(async () => {
  server = await serveInterpreter();
  sandbox = await server.create(undefined, { COLOUR: "green" });
});

describe("Python", () => {
  test("keeps its names, counts its cells, and gives the last expression", async () => {
    // The kernel's own imports must not find this.
    await (await server.boxOf(sandbox)).files.write("linecache.py", "raise SystemExit(9)");
    expect(await py("x = 20")).toMatchObject({ results: [], executionCount: 1, error: undefined });
    expect(await py("\n    x += 1\r\n    x * 2\n")).toMatchObject({ text: "42", executionCount: 2 });
    expect((await py("x;")).results).toEqual([]);
    expect((await py("import os; os.remove('linecache.py'); os.getcwd()")).text).toBe("/home/user");
    expect((await py("{'a': [1, None]}")).results[0].json).toEqual({ a: [1, null] });
    expect((await py("import pickle\nclass P: pass\ntype(pickle.loads(pickle.dumps(P()))) is P")).text).toBe("True");
  });

  test("gives the output of print, C code and children, whole and in order", async () => {
    expect((await py("print('a', 1)")).logs).toEqual({ stdout: ["a 1\n"], stderr: [] });
    const mixed = await py(`import ctypes, os, sys
print("one"); ctypes.CDLL(None).puts(b"two"); os.system("echo three; cat; echo four >&2"); print("five", end="")`);
    expect([stdout(mixed), stderr(mixed)]).toEqual(["one\ntwo\nthree\nfive", "four\n"]);
    expect(stdout(await py("print('é😀\\0' * 100_000)"))).toBe(`${"é😀\0".repeat(100_000)}\n`);
  });

  test("an error's traceback names the cells and shows none of the kernel", async () => {
    const { executionCount: count } = await py("def divide():\n    return 1 / 0");
    const { error } = await py("divide()");
    expect(error).toMatchObject({ name: "ZeroDivisionError", value: "division by zero" });
    expect(error.traceback).toContain(`File "<cell ${count}>", line 2, in divide\n    return 1 / 0`);
    expect(error.traceback.match(/File "/g)).toHaveLength(2);
    for (const [code, name] of Object.entries({
      "1 +": "SyntaxError",
      "input()": "EOFError",
      "import sys; sys.exit(3)": "SystemExit",
    })) {
      expect((await py(code)).error.name).toBe(name);
    }
    expect((await py("x")).text).toBe("21");
  });

  test("awaits at the top level, and still lets a cell run a loop of its own", async () => {
    expect((await py("import asyncio\ny = await asyncio.sleep(0, 4)\nawait asyncio.sleep(0, y + 1)")).text).toBe("5");
    expect((await py("asyncio.run(asyncio.sleep(0, y))")).text).toBe("4");
  });

  test("shows values by IPython's protocols", async () => {
    const { results, error } = await py(`from IPython.display import Markdown
class Rich:
    def _repr_html_(self): return "<b>hi</b>"
    def _repr_png_(self): return b"png", {}
    def _repr_mimebundle_(self, **_): return {"text/plain": "rich", "application/x-own": {"n": 1}, "type": "error"}
display(Markdown("# hi"), Rich)
Rich()`);
    expect(error).toBeUndefined();
    expect(results).toMatchObject([
      { markdown: "# hi", isMainResult: false },
      { text: "<class '__main__.Rich'>", html: undefined },
      {
        text: "rich",
        html: "<b>hi</b>",
        png: btoa("png"),
        extra: { "application/x-own": { n: 1 } },
        isMainResult: true,
      },
    ]);
    expect((await py("display({'text/html': 'x' * 17_000_000}, raw=True)")).error.value).toContain("16 MiB");
    expect((await py("display({'text/html': [5]}, raw=True)")).results[0].html).toBe("[5]");
  });

  test("a result with too many values costs only itself, or only its numbers", async () => {
    expect((await py("display({'text/html': ',' * 1_100_000}, raw=True)")).error.name).toBe("TooLarge");
    const { results } = await py("display({'text/plain': 'kept', 'data': [',' * 1_100_000]}, raw=True)");
    expect(results).toMatchObject([{ text: "kept", data: undefined }]);
    expect((await js("display({ 'text/html': ','.repeat(1.1e6) }, { raw: true })")).error.name).toBe("RangeError");
  });

  test("imports what pip has just installed", async () => {
    const installed = await py(`import zipfile
with zipfile.ZipFile("own-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("own.py", "n = 7")
    wheel.writestr("own-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 1")
    wheel.writestr("own-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    wheel.writestr("own-1.dist-info/RECORD", "")
%pip install --no-index own-1-py3-none-any.whl
import own; own.n`);
    expect(installed.text, stderr(installed)).toBe("7");
  });

  test("runs shell lines and magics, but not inside a string or an expression", async () => {
    const lines = await py(`%matplotlib inline
for word in ["a"]:
    !echo {word} $word $COLOUR "it's" \\
      more
found = !printf '1\\n2\\n'
%env SHAPE=round
text = """
!no
"""
rest = (7
% 4)
[found, text, rest, os.environ["SHAPE"]]`);
    expect(stdout(lines)).toBe("a a green it's more\nenv: SHAPE=round\n");
    expect(lines.results[0].json).toEqual([["1", "2"], "\n!no\n", 3, "round"]);
    await py("%%writefile made.py\nvalue = 6");
    expect((await py("%%time\nimport made\nmade.value")).text).toBe("6");
    expect((await py("%%capture quiet\n!echo hush")).logs.stdout).toEqual([]);
    expect((await py("quiet.stdout")).text).toBe("hush\n");
    expect(stdout(await py("%timeit -n 2 -r 2 x + 1"))).toContain("2 runs, 2 loops each");
    expect((await py("%%bash\nexit 2")).error.name).toBe("CalledProcessError");
    expect((await py("%nonsense")).error.value).toContain("there is no magic %nonsense");
  });

  test("gives a data frame's columns, and an image as PNG", async () => {
    const { results } = await py(`import pandas as pd
pd.DataFrame({"n": [1.5, None], 2: pd.to_datetime(["2024-05-06", None])})`);
    expect(results[0].data).toEqual({ n: [1.5, null], 2: ["2024-05-06T00:00:00", null] });
    expect(results[0].html).toContain("<table");
    const images = await py("from PIL import Image\ni = Image.new('RGB', (2, 2))\ni.show(); i.save('i.png')\ni");
    expect(images.results.map(({ png }) => atob(png).slice(1, 4))).toEqual(["PNG", "PNG", "PNG"]);
  });

  test("shows each figure once, at show() or at the end of the cell", async () => {
    const shown = await py(`import datetime, matplotlib.pyplot as plt
plt.plot([datetime.date(2024, 1, 1), datetime.date(2024, 1, 3)], [1, 100], label="load")
plt.axhline(5); plt.yscale("log"); plt.ylabel("Power (kW)"); plt.title("Use"); plt.show()
figure, axes = plt.subplots(); axes.scatter(["a", "b"], [3, float("nan")]); figure`);
    expect([shown.error, stderr(shown)]).toEqual([undefined, ""]);
    expect(shown.results.map(({ png }) => atob(png).slice(1, 4))).toEqual(["PNG", "PNG"]);
    const points = [
      ["2024-01-01T00:00:00Z", 1],
      ["2024-01-03T00:00:00Z", 100],
    ];
    expect(shown.results.map(({ chart }) => chart)).toMatchObject([
      {
        type: "line",
        title: "Use",
        x_scale: "datetime",
        y_scale: "log",
        y_unit: "kW",
        elements: [{ label: "load", points }],
      },
      {
        type: "scatter",
        title: null,
        x_scale: "categorical",
        x_tick_labels: ["a", "b"],
        elements: [
          {
            points: [
              ["a", 3],
              [null, null],
            ],
          },
        ],
      },
    ]);
    expect((await py("pass")).results).toEqual([]);
  });

  test("reads bars, pies and boxes back from a figure with several axes", async () => {
    const drawn = await py(`figure, (a, b, c, d, e, f, g, h) = plt.subplots(8); figure.suptitle("All")
pd.DataFrame({"in": [1, 2], "out": [3, 4]}, index=["x", "y"]).plot.bar(ax=a)
b.barh(["far"], [9]); c.pie([3, 1], labels=["most", "rest"])
d.boxplot([[1, 2, 3, 4, 50], [5, 6, 7]], labels=["odd", "even"], showmeans=True)
e.boxplot([1, 2, 3, 4, 50], vert=False, patch_artist=True, notch=True)
f.hist([0, 1, 4], bins=2); figure.colorbar(g.imshow([[1]]))
pd.Series([7, 8], pd.date_range("2024-03-01", periods=2)).plot(ax=h);`);
    expect([drawn.error, stderr(drawn)]).toEqual([undefined, ""]);
    const odd = { min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] };
    const bars = (...all) => ({ type: "bar", elements: all.map(([group, label, value]) => ({ group, label, value })) });
    expect(drawn.results.map(({ chart }) => chart)).toMatchObject([
      {
        type: "superchart",
        title: "All",
        elements: [
          bars(["in", "x", 1], ["in", "y", 2], ["out", "x", 3], ["out", "y", 4]),
          bars(["Group 0", "far", 9]),
          {
            type: "pie",
            elements: [
              { label: "most", angle: 270, radius: 1 },
              { label: "rest", angle: 90 },
            ],
          },
          {
            type: "box_and_whisker",
            elements: [
              { label: "odd", ...odd },
              { label: "even", median: 6, outliers: [] },
            ],
          },
          { type: "box_and_whisker", elements: [odd] },
          bars(["Group 0", "1", 2], ["Group 0", "3", 1]),
          { type: "unknown", elements: [] },
          {
            type: "line",
            elements: [
              {
                points: [
                  ["2024-03-01T00:00:00Z", 7],
                  ["2024-03-02T00:00:00Z", 8],
                ],
              },
            ],
          },
        ],
      },
    ]);
  });
});

describe("JavaScript", () => {
  test("keeps top-level names, which can be declared again", async () => {
    await js("const a = twice(1), { b, ...c } = { b: 2, d: 3 }\nfunction twice(n) { return 2 * n }\nclass K { v = a }");
    await js("function use() { return twice(a) }\nfor (var i = 0; i < 3; i++) { let inner = i }");
    expect((await js("[a, b, c, new K().v, i, typeof inner]")).results[0].json).toEqual([
      2,
      2,
      { d: 3 },
      2,
      3,
      "undefined",
    ]);
    expect((await js("let a = 5; let b; const twice = (n) => 20 * n; function K() {}; [use(), typeof b];")).text).toBe(
      "[ 100, 'undefined' ]",
    );
    expect((await js("const URL = 'mine'; [URL, typeof globalThis.URL]")).results[0].json).toEqual([
      "mine",
      "function",
    ]);
    expect((await js("'only'")).text).toBe("only");
  });

  test("awaits, requires and imports, from the context's directory", async () => {
    const loaded = await js(`import fs, { writeFileSync as write } from "node:fs"
fs.mkdirSync("node_modules/own", { recursive: true }); write("node_modules/own/index.js", "exports.n = 1")
write("m.mjs", "export const n = 2"); const { n } = await import("./m.mjs")
console.log(require("own").n, n); console.error("e")`);
    expect(loaded).toMatchObject({ error: undefined, logs: { stdout: ["1 2\n"], stderr: ["e\n"] } });
    expect((await js("import * as own from 'own'; (async () => own.n + n)()")).text).toBe("3");
    expect((await js("import { nothing } from 'own'")).error.value).toContain("export named 'nothing'");
    expect(stdout(await js("console.log('é'.repeat(300_000))"))).toHaveLength(300_001);
  });

  test("an error names the cell, and a stray one does not end the kernel", async () => {
    const { error, executionCount } = await js("await 1\n\nnull.x");
    expect(error.name).toBe("TypeError");
    expect(error.traceback).toMatch(new RegExp(`<cell ${executionCount}>:3:\\d+\\)?$`));
    expect((await js("let = = 1")).error.name).toBe("SyntaxError");
    expect((await js("throw 'text'")).error.value).toBe("text");
    expect(stderr(await js("void Promise.reject(new Error('stray'))"))).toContain("stray");
    expect((await js("a")).text).toBe("5");
  });

  test("runs TypeScript without checking it", async () => {
    const code = "interface P { n: number }\nenum E { A = 4 }\nexport const p: P = { n: E.A };\np.n as number";
    expect((await py(code, { language: "ts" })).text).toBe("4");
  });
});

test("Bash keeps its variables, functions and directory, and reports a status", async () => {
  await sh("declare -a list=(1 'it'\\''s'); say() { echo \"$1\"; }; cd /tmp; cat");
  expect(await sh(`say "\${list[1]} $PWD"; false`)).toMatchObject({
    logs: { stdout: ["it's /tmp\n"] },
    error: { value: "1" },
    executionCount: 2,
  });
  expect(stderr(await sh("if then"))).toContain("syntax error");
  expect(stdout(await sh("say still"))).toBe("still\n");
});

test.each([
  ["python", "import os; print(os.environ['COLOUR'], os.environ.get('ONCE', 'unset'))"],
  ["js", "console.log(process.env.COLOUR, process.env.ONCE ?? 'unset')"],
  ["bash", 'echo "$COLOUR" "$(printenv ONCE || echo unset)"'],
])("a call's variables last for that call alone in %s", async (language, code) => {
  expect(stdout(await py(code, { language, envs: { COLOUR: "r'e$d", ONCE: "1" } }))).toBe("r'e$d 1\n");
  expect(stdout(await py(code, { language }))).toBe("green unset\n");
});

test.each([
  ["python", "kept = 1; print('go')\nwhile True: pass", "print(kept)"],
  ["python", "kept = 1; print('go'); await asyncio.sleep(600)", "print(kept)"],
  ["python", "kept = 1\n!echo go; sleep 600\nkept = 2", "print(kept)"],
  ["js", "import 'node:os'; let kept = 1; console.log('go'); for (;;);", "console.log(kept)"],
  [
    "js",
    "let kept = 1; console.log('go'); await new Promise((r) => { globalThis.wake = r }); kept = 2",
    "wake(); await new Promise(setImmediate); console.log(kept)",
  ],
  ["bash", "kept=1; spin() { echo go; while :; do sleep 600; done; }; spin; kept=2", "echo $kept"],
])("a client that leaves interrupts the cell and keeps the context: %s, %j", async (language, code, after) => {
  await abandon(server, sandbox, code, { language });
  expect((await py(after, { language })).logs).toEqual({ stdout: ["1\n"], stderr: [] });
});

test("the package's timeout interrupts the cell", async () => {
  await expect(py("import time; time.sleep(600)", { timeoutMs: 200 })).rejects.toThrow("Execution timed out");
  expect((await py("x")).text).toBe("21");
});

test("calls to one context queue, while another context runs beside them", async () => {
  const { execution } = await started(
    sandbox,
    "import time; print('go')\nwhile not os.path.exists('open'): time.sleep(0.01)\norder = [1]",
  );
  const queued = py("order + [2]");
  await js("fs.writeFileSync('open', '')");
  expect([(await execution).error, (await queued).text]).toEqual([undefined, "[1, 2]"]);
});

test("a cell is a step in the log, which its programs and connections name as their parent", async () => {
  const code = "os.system('/bin/echo traced')\nimport urllib.request as r\nr.urlopen('http://refused.example.test/')";
  expect((await py(code)).error).toBeDefined();
  await sh("/bin/echo other");
  const events = (await server.boxOf(sandbox)).events();
  const stepOf = (text) => events.find(({ type, trigger }) => type === "tool" && trigger?.text === text);
  const parentOf = (word) => events.find(({ argv }) => argv?.at(-1) === word).parent;
  expect(stepOf(code)).toMatchObject({ target: "run_code", trigger: { source: "python context python" } });
  expect(parentOf("/bin/echo traced")).toBe(stepOf(code).seq);
  expect(parentOf("other")).toBe(stepOf("/bin/echo other").seq);
  expect(events.find(({ target }) => target === "refused.example.test").parent).toBe(stepOf(code).seq);
});
