/** The last two cases: where code lands that breaks a boundary. It follows docs/isolation.md, microvm.md and wasm.md. */
import type { Granted } from "../../policy/granted.ts";
import { credentialsOnHost } from "./credentials.ts";
import type { Reach, StartedBy } from "./types.ts";

export interface Boundaries {
  /** The first one's fall reaches the host. */
  single: boolean;
  inner: { summary: string; weight: number };
  outer: { summary: string; weight: number };
}

const CONFINED = "It has no secret, home or route, and the gateway still judges every connection.";
const fall = (summary: string, weight: number) => ({ summary, weight });
const around = (engine: string, weight: number) =>
  fall(`The namespaces around ${engine} fall too, and code runs on the host.`, weight);

export function boundariesOf({ isolation, profile, emulated }: Granted): Boundaries {
  if (isolation === "container" || (isolation === "wasm" && profile === "trusted")) {
    const why =
      isolation === "wasm" ? "Pyodide is no boundary, and under this profile it runs in a container" : "A container";
    const inner = fall(
      `${why}${isolation === "wasm" ? ". That" : ""} is one boundary: past it, code runs on the host.`,
      0.1,
    );
    return { single: true, inner, outer: fall("There is no second boundary, so nothing is left to fall.", 0) };
  }
  if (isolation === "gvisor") {
    const inner = fall(`gVisor's kernel falls, and code runs as runsc, with the workload's files. ${CONFINED}`, 0.1);
    return { single: false, inner, outer: around("runsc", 0.01) };
  }
  if (isolation === "wasm") {
    const summary = `The runtime falls (for Python, gVisor around it), and code runs in its host's container. ${CONFINED}`;
    return { single: false, inner: fall(summary, 0.1), outer: around("that host", 0.01) };
  }
  const inner = `The guest's kernel and the VMM fall, and code runs as the VMM, with only the VM's link. ${CONFINED}`;
  // QEMU does not count its emulator as a boundary.
  const [first, second] = emulated ? [0.2, 0.03] : [0.05, 0.004];
  return { single: false, inner: fall(inner, first), outer: around("the VMM", second) };
}

const reach = (kind: Reach["kind"], name: string, detail: string, points: number): Reach => ({
  ...{ kind, name, detail, points },
});

export const inEngine = (): Reach[] => [
  reach("machine", "the host's kernel", "system calls made to it directly, from inside the namespaces", 15),
  reach("machine", "the record of programs, files and system calls", "act unseen by it; the gateway's is unharmed", 5),
];

/** `neighbours` are the tenants of other live runs. They are named, and do not change the number. */
export function onHost(granted: Granted, startedBy: StartedBy, neighbours: string[]): Reach[] {
  const others = neighbours.filter((tenant) => tenant !== granted.tenant);
  const live = (count: number, names = "") => (count > 0 ? ` (${count} live now${names})` : "");
  const own = live(neighbours.length - others.length);
  const account = startedBy === "root" ? "root's" : "your";
  const anyone = [
    reach(
      "hosts",
      "every host that this machine reaches",
      "no gateway and no log; private and metadata addresses too",
      200,
    ),
    reach("files", "all that any account here can read", "read", 50),
    reach("tenants", `other runs of the tenant ${granted.tenant}${own}`, "they have the same uid", 50),
    reach("persists", "processes and files that it leaves on the host", "they outlast the run", 50),
  ];
  const supervisor = [
    reach("files", `${account} home and the real workspace`, "read and write, hidden secrets and keys included", 200),
    reach("files", "the state directory", "every run's work and snapshots, and the key that signs logs", 50),
    ...credentialsOnHost(granted, 50),
    reach(
      "tenants",
      `every other tenant${live(others.length, `: ${[...new Set(others)].join(", ")}`)}`,
      "their runs, work and credentials",
      200,
    ),
    reach("persists", `${account} shell, editor and agent settings`, "code that runs at each later login", 100),
  ];
  const machine = reach("machine", "the whole machine", "every account, and the system itself", 200);
  // Started by root, a sandbox is a uid of its tenant's that owns nothing else. Started by a user, it is that user.
  const [sure, rooted] =
    startedBy === "root" ? [anyone, [...supervisor, machine]] : [[...anyone, ...supervisor], [machine]];
  const only = "if it also gains root, as a flaw in the kernel can give it";
  return [...sure, ...rooted.map((entry) => ({ ...entry, only, points: entry.points / 2 }))];
}
