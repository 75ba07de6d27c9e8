/** A person at a real terminal: tmux is the terminal, and types the keys. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { CLI, directory, on, TIERS } from "./harness.ts";

function openTerminal(cwd) {
  const socket = join(directory(), "tmux");
  const tmux = (...args) =>
    execFileSync("tmux", ["-u", "-S", socket, "-f", "/dev/null", ...args], { encoding: "utf8" });
  tmux("new-session", "-d", "-x", "200", "-y", "40", "-c", cwd, "env PS1=host: bash --norc");
  tmux("set", "-g", "set-clipboard", "on");
  onTestFinished(() => void tmux("kill-server"));
  const screen = () => tmux("capture-pane", "-p").trimEnd();
  return {
    tmux,
    screen,
    press: (...keys) => tmux("send-keys", ...keys),
    enter: (line) => tmux("send-keys", "-l", `${line}\r`),
    shows: (pattern) => expect.poll(screen, { timeout: 20_000, interval: 50 }).toMatch(pattern),
  };
}

describe.each(TIERS)("on %s", (tier) => {
  const command = `${process.execPath} ${CLI} run ${on(tier).join(" ")}`;

  test("an interactive shell: live keys, resizing, Ctrl-C, jobs, vim, and the terminal restored", async () => {
    const cwd = directory();
    const { enter, press, shows, tmux } = openTerminal(cwd);
    // A pod has its image's prompt.
    const prompt = /(agent@cofferdam:\S+|bash-[\d.]+\$)$/;
    enter(
      `before=$(stty -g); ${command} --apply -- bash; echo "code $?"; test $before = $(stty -g) && echo rest''ored`,
    );
    await shows(prompt);
    enter("stty size");
    await shows(/^40 200$/m);

    enter('sh -c \'trap "stty size" WINCH; echo wait""ing; while :; do sleep 0.1; done\'');
    await shows(/^waiting$/m);
    tmux("resize-window", "-x", "180", "-y", "35");
    await shows(/^35 180$/m);
    press("C-c");
    await shows(prompt);
    enter('echo "status $?"');
    await shows(/^status 130$/m);

    enter("sh -c 'echo sleep\"\"ing; exec sleep 100'");
    await shows(/^sleeping$/m);
    press("C-z");
    await shows(/Stopped/);
    enter("kill -9 %1; clear; echo read''ing; head -n 1 | tr a-z A-Z");
    await shows(/^reading$/m);
    press("a", "b", "x", "BSpace", "c", "Enter");
    await shows(/^abc\nABC$/m);

    enter("vim -u NONE -N note.txt");
    await shows(/^~\n~$/m);
    press("i", "typed é");
    await shows(/^typed é$/m);
    press("Escape", ":wq", "Enter");
    await shows(prompt);
    enter("exit 0");
    await shows(/^code 0\nrestored$/m);
    expect(readFileSync(join(cwd, "note.txt"), "utf8")).toBe("typed é\n");
  });

  test("the workload cannot set the clipboard, with or without a pty of its own", async () => {
    const { enter, shows, tmux } = openTerminal(directory());
    const print = (mark) => `printf '\\033]52;c;Y2FuYXJ5\\007%s%s\\n' mark ${mark}`;
    enter(`${command} -- ${print(1)}; ${command} -- ${print(2)} </dev/null; echo fini''shed`);
    await shows(/mark1[\s\S]*mark2[\s\S]*finished/);
    expect(tmux("list-buffers")).toBe("");
    enter(print(3));
    await shows(/mark3/);
    expect(tmux("list-buffers"), "the control").toContain("canary");
  });

  test("a background job is not stopped for touching the terminal", async () => {
    const { enter, shows } = openTerminal(directory());
    enter(`${command} -- cat & wait $!; echo "code $?"`);
    await shows(/^code 0$/m);
  });
});
