/** Turns a command into the start of a host program, or refuses it. */
import { constants } from "node:os";
import { printable } from "../../text.ts";
import type { MachineEvents, MachineSpec } from "../backend.ts";
import type { Channel, SpawnRequest } from "../channel.ts";
import { Frame, numbers } from "../frames.ts";
import { GUEST_HELPER } from "../tree.ts";
import { HOST_DIRECTORY, KEEP_PYTHON, PREOPENS, type Runtime, runtimeOf, SERVE, WORKLOAD_PREFIX } from "./layout.ts";
import { WarmHosts } from "./warm.ts";

export type Prepare = Channel["prepare"];
export type Start = ReturnType<Prepare>;

export interface Refusal {
  code: number;
  text: string;
}

interface Setting {
  node: string;
  /** Where the libraries of a Node that is not one file are. */
  libraries?: string;
  preopens: string[];
  noPython: Refusal | undefined;
  limits: MachineSpec["limits"];
  on: Pick<MachineEvents, "violation">;
}

const NODE_FLAGS = [
  "--no-warnings",
  "--v8-pool-size=2",
  // In KiB, of the main thread's 8 MiB. Wasm frames are large, and an interpreter should reach its own limit first.
  "--stack-size=6000",
  // QuickJS's extensions need it, and later releases have it without a flag.
  ...(process.versions.node.startsWith("20.") ? ["--experimental-wasm-extended-const"] : []),
];
const ROOMY = 512 * 1024 ** 2;
/** Optimising an interpreter takes V8 tens of MiB, which a small limit had better leave to the program. */
const THRIFTY_FLAGS = ["--liftoff-only", "--max-semi-space-size=1"];
/** node:wasi can set off a collection during one of V8's fast calls, and that crashes the process. */
const WASI_FLAGS = ["--no-turbo-fast-api-calls"];
/** The helper's other commands would start Linux programs. */
const HELPER_COMMANDS = ["file", "connect"];
/** These end any other program, but Node ignores two, and opens its debugger on the third. */
const UNHEEDED = [constants.signals.SIGPIPE, constants.signals.SIGXFSZ, constants.signals.SIGUSR1];

function refuse({ code, text }: Refusal): Start {
  return (receive) => {
    queueMicrotask(() => {
      receive(Frame.errors, Buffer.from(`cofferdam: ${text}\n`));
      receive(Frame.exit, numbers(code));
    });
    return () => {};
  };
}

function heedSignals(start: Start): Start {
  return (receive) => {
    const { SIGKILL } = constants.signals;
    let meant: number = SIGKILL;
    const send = start((type, payload) => {
      const killed = type === Frame.exit && payload.readUInt32LE(0) === 128 + SIGKILL;
      receive(type, killed ? numbers(128 + meant) : payload);
    });
    return (type, payload) => {
      if (type !== Frame.signal || !UNHEEDED.includes(payload.readUInt32LE(0))) return send(type, payload);
      meant = payload.readUInt32LE(0);
      send(type, numbers(SIGKILL));
    };
  };
}

function hostCommand(runtime: Runtime, { node, limits }: Setting): string[] {
  const flags = [
    ...NODE_FLAGS,
    ...(runtime === "wasi" ? WASI_FLAGS : []),
    ...(limits.memory < ROOMY ? THRIFTY_FLAGS : []),
  ];
  // Without the dashes, Node looks for --env-file among the program's arguments too.
  return [node, ...flags, "--", `${HOST_DIRECTORY}/${runtime}.cjs`];
}

function hostEnvironment(
  runtime: Runtime,
  { env }: SpawnRequest,
  { preopens, limits, libraries }: Setting,
): Record<string, string> {
  // The loader finds a path that is relative to the program through /proc, which the host lacks.
  const linked: Record<string, string> = libraries ? { LD_LIBRARY_PATH: libraries } : {};
  if (runtime === "wasi") return { ...linked, [PREOPENS]: JSON.stringify(preopens) };
  return {
    ...linked,
    NODE_EXTRA_CA_CERTS: env.NODE_EXTRA_CA_CERTS ?? "",
    // Threads count against the sandbox's limit of processes.
    UV_THREADPOOL_SIZE: "1",
    // The disk limit bounds every file, even one in memory.
    [KEEP_PYTHON]: Math.min(limits.memory, limits.disk) >= ROOMY ? "1" : "",
  };
}

export function routeCommands(prepare: Prepare, setting: Setting): Prepare {
  const { noPython, on } = setting;
  const warm = new WarmHosts(on.violation, (request) => {
    const env = { ...hostEnvironment("js", request, setting), [SERVE]: "1" };
    return prepare({ argv: hostCommand("js", setting), cwd: "/", env });
  });

  function alone(runtime: Runtime, request: SpawnRequest): Start {
    const workload = Object.entries(request.env).map(([name, value]) => [WORKLOAD_PREFIX + name, value]);
    const env = { ...hostEnvironment(runtime, request, setting), ...Object.fromEntries(workload) };
    return prepare({ ...request, argv: [...hostCommand(runtime, setting), ...request.argv], env });
  }

  return (request) => {
    // This also checks the request, so that a bad one fails as on any tier.
    const direct = prepare(request);
    const [program = "", command = ""] = request.argv;
    if (program === GUEST_HELPER && HELPER_COMMANDS.includes(command)) return direct;
    const runtime = runtimeOf(program);
    if (!runtime) {
      const fix =
        "The wasm tier runs js FILE, python FILE or a WASI module's path. For Linux programs: --isolation gvisor";
      return refuse({ code: 127, text: `${printable(program.slice(0, 200))}: command not found\n  ${fix}` });
    }
    if (runtime === "python" && noPython) return refuse(noPython);
    return heedSignals(runtime === "js" && !request.terminal ? warm.prepare(request) : alone(runtime, request));
  };
}
