import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { findToolchains } from "../../src/isolation/toolchains.ts";

/** A content that starts with `->` makes a link, and `~` in it is the home. Gives what is shown, relative to that. */
function shown(files, path, command?) {
  const home = realpathSync(mkdtempSync(join(tmpdir(), "cofferdam-home-")));
  onTestFinished(() => {
    rmSync(home, { recursive: true });
    vi.unstubAllEnvs();
  });
  for (const [name, template] of Object.entries<string>({ ".ssh/id": "", "work/file": "", ...files })) {
    const content = template.replace("~", home);
    mkdirSync(dirname(join(home, name)), { recursive: true });
    if (content.startsWith("->")) symlinkSync(content.slice(2), join(home, name));
    else writeFileSync(join(home, name), content, { mode: 0o755 });
  }
  vi.stubEnv("HOME", home).stubEnv("RUSTUP_HOME", undefined).stubEnv("PATH", `${home}/${path}:/usr/bin`);
  return findToolchains(join(home, "work"), command).paths.map((each) => relative(home, each));
}

test.each([
  ["nvm", { "n/bin/node": "", "n/lib/node_modules/npm": "", "n/etc/npmrc": "" }, "n/bin", ["n/bin", "n/lib"]],
  ["pyenv", { "p/shims/python": "", "p/versions/3/x": "", "p/cache/x": "" }, "p/shims", ["p/shims", "p/versions"]],
  [
    "rustup",
    { ".cargo/bin/rustup": "", ".cargo/credentials.toml": "", ".rustup/toolchains/x": "" },
    ".cargo/bin",
    [".cargo/bin", ".rustup/toolchains"],
  ],
  ["a directory of scripts", { "bin/script": "", "lib/node_modules/x": "" }, "bin", []],
  [
    "~/.local, which also holds keyrings",
    { ".local/bin/x": "", ".local/lib/node_modules/x": "", ".local/share/k": "" },
    ".local/bin",
    [],
  ],
  [
    "a venv in the workspace, with its Python",
    {
      "work/v/bin/python": "",
      "work/v/pyvenv.cfg": "home = ~/py/bin\r\n",
      "py/bin/python3": "",
      "py/lib/python3.12/os.py": "",
    },
    "work/v/bin",
    ["py/bin", "py/lib"],
  ],
  [
    "a venv that names something else",
    { "work/v/bin/python": "", "work/v/pyvenv.cfg": "home = ~/.ssh/bin" },
    "work/v/bin",
    [],
  ],
  [
    "a toolchain whose parts link elsewhere from the workspace",
    { "work/t/bin/x": "", "work/t/conda-meta/x": "", "work/t/lib": "->~/.ssh", link: "->~/work" },
    "link/t/bin",
    [],
  ],
])("%s", (_name, files, path, expected) => {
  expect(shown(files, path)).toEqual(expected);
});

test("the command is shown with its package, unless a link in the workspace chose it", () => {
  const files = {
    ".local/bin/agent": "->~/.local/lib/node_modules/agent/cli.js",
    ".local/lib/node_modules/agent/cli.js": "",
  };
  expect(shown(files, ".local/bin", "agent")).toEqual([".local/bin/agent", ".local/lib/node_modules"]);
  expect(shown({ "work/bin/agent": "->~/.ssh/id" }, "work/bin", "agent")).toEqual([]);
});
