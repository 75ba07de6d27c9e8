/** A state directory of the drill's own, and the commands that run in it. They never see a real run. */
import { type ChildProcess, execFile, fork } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { CofferdamError } from "../../errors.ts";
import { HELPER_PATH, stateDirectory } from "../../paths.ts";
import { removeTree } from "../../state/workspace/index.ts";
import type { Orders } from "./crew.ts";

const CLI = join(dirname(HELPER_PATH), "cofferdam.cjs");
/** What the machine has set up, which a rehearsal should neither download again nor disagree with. */
const SHARED = ["images", "cache", "tenants"];
/** No secret and no proxy. */
const PASSED = ["PATH", "HOME", "XDG_RUNTIME_DIR", "COFFERDAM_KERNEL", "COFFERDAM_VM_CACHE"];

export class Stage {
  readonly #home: string;
  readonly #files = realpathSync(mkdtempSync(join(tmpdir(), "cofferdam-drill-")));
  readonly #env: NodeJS.ProcessEnv;
  #crew: { child: ChildProcess; exited: Promise<unknown> } | undefined;

  constructor() {
    const real = stateDirectory();
    for (const name of [...SHARED, "drills"]) mkdirSync(join(real, name), { recursive: true, mode: 0o700 });
    // On the file system that real runs use.
    this.#home = mkdtempSync(join(real, "drills/"));
    for (const name of SHARED) symlinkSync(join(real, name), join(this.#home, name));
    this.#env = { ...Object.fromEntries(PASSED.map((name) => [name, process.env[name]])), COFFERDAM_HOME: this.#home };
  }

  /** A new, empty one. */
  directory(): string {
    return mkdtempSync(join(this.#files, "/"));
  }

  /** Runs the command as a person would. */
  cofferdam(...args: string[]): Promise<{ ok: boolean; stdout: string; stderr: string }> {
    return new Promise((resolve) => {
      execFile(process.execPath, [CLI, ...args], { env: this.#env, cwd: "/" }, (error, stdout, stderr) =>
        resolve({ ok: !error, stdout, stderr: stderr.trim() }),
      );
    });
  }

  /** Starts the supervisor. Only it has the keys, as when someone else pulls the switch. */
  hire(keys: Record<string, string>) {
    const options = { env: { ...this.#env, ...keys }, cwd: this.#files, execArgv: [], detached: true };
    const child = fork(CLI, ["drill-crew"], { ...options, serialization: "advanced", stdio: "ignore" });
    const exited = once(child, "exit");
    this.#crew = { child, exited };
    let count = 0;
    const ask = <Name extends keyof Orders>(name: Name, ...args: Parameters<Orders[Name]>) =>
      new Promise<unknown>((resolve, reject) => {
        const id = ++count;
        const fail = (message: string) => reject(new CofferdamError("run", message));
        const hear = (reply: { id: number; value?: unknown; error?: string }) => {
          if (reply.id !== id) return;
          child.off("message", hear);
          if (reply.error === undefined) resolve(reply.value);
          else fail(reply.error);
        };
        exited.finally(() => fail("the drill's supervisor has died")).catch(() => {});
        child.on("message", hear).send({ id, name, args }, () => {});
      }) as ReturnType<Orders[Name]>;
    return { pid: child.pid ?? -1, ask };
  }

  async strike(): Promise<void> {
    // This also wakes a supervisor that is wedged.
    await removeTree(this.#files);
    if (this.#crew?.child.connected) this.#crew.child.disconnect();
    await this.#crew?.exited;
    // Whatever it left, such as a cgroup, is reclaimed while there is a record of it.
    await this.cofferdam("kill", "--all");
    await removeTree(this.#home);
  }
}

export type Crew = ReturnType<Stage["hire"]>;
