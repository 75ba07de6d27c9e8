/** Turns a command into the start of a host program, or refuses it. */
import { constants } from "node:os";
import { printable } from "../../text.ts";
import type { MachineEvents } from "../backend.ts";
import type { Channel, SpawnRequest } from "../channel.ts";
import { Frame, numbers } from "../frames.ts";
import { GUEST_HELPER } from "../tree.ts";
import { HOST_DIRECTORY, PREOPENS, type Runtime, runtimeOf, SERVE, WORKLOAD_PREFIX } from "./layout.ts";
import { WarmHosts } from "./warm.ts";

export type Prepare = Channel["prepare"];
export type Start = ReturnType<Prepare>;

export interface Refusal {
  code: number;
  text: string;
}

interface Setting {
  node: string;
  preopens: string[];
  noPython: Refusal | undefined;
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
/** node:wasi allocates during V8's fast calls, which crashes a module whose memory has grown. */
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

export function routeCommands(prepare: Prepare, { node, preopens, noPython, on }: Setting): Prepare {
  const host = (runtime: Runtime) => [
    node,
    ...NODE_FLAGS,
    ...(runtime === "wasi" ? WASI_FLAGS : []),
    // Without it, Node looks for --env-file among the program's arguments too.
    "--",
    `${HOST_DIRECTORY}/${runtime}.cjs`,
  ];
  const trust = ({ env: { NODE_EXTRA_CA_CERTS = "" } }: SpawnRequest) => ({ NODE_EXTRA_CA_CERTS });
  const warm = new WarmHosts(on.violation, (request) =>
    prepare({ argv: host("js"), cwd: "/", env: { ...trust(request), [SERVE]: "1" } }),
  );

  function alone(runtime: Runtime, request: SpawnRequest): Start {
    const own = runtime === "wasi" ? { [PREOPENS]: JSON.stringify(preopens) } : trust(request);
    const workload = Object.entries(request.env).map(([name, value]) => [WORKLOAD_PREFIX + name, value]);
    const env = { ...own, ...Object.fromEntries(workload) };
    return prepare({ ...request, argv: [...host(runtime), ...request.argv], env });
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
