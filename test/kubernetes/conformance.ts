/** Loaded before each file of the conformance suite, to make its sandboxes pods. */
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { beforeEach } from "vitest";
import { directory, pods, readProcesses, STATE, TIERS } from "../conformance/harness.ts";
import { KUBECONFIG, NODE, SETTINGS } from "./node.ts";

/** Each test that is left out, by words of its name, under the reason. docs/kubernetes.md lists these differences. */
const LEFT_OUT = {
  "a pod has no mounts, no lasting home and none of the host's programs, and test/kubernetes checks the refusal": [
    "a mount is read-only",
    "the home holds nothing of the host's but toolchains",
    "a named home persists",
    "links left in a persistent home",
    "a program outside the system's directories",
    "a sandbox cannot approve, even with Cofferdam itself",
    "a hook inside puts its call",
  ],
  "the runtime's /dev/shm is full at 64 MiB": ["memory that is kept in /dev/shm"],
  "the helper's programs can take one of a pod's processes, and pods.test.ts allows for that": [
    "processes: fork fails",
  ],
  "the lab's volumes are in memory, where a deleted file counts as that": ["disk, in deleted files"],
  "it declares no snapshots, and records no system calls or files": ["a fork has decoys", "the injected agent"],
  "the lab's image lacks that program": ["Java works", "Go ", "> gcc"],
  "the node's runsc shows the host none of a pod's processes, and is not ours to confine": [
    "gvisor > G4: no key is in",
    "gvisor > nothing of it runs as the host's root",
    "gvisor > runsc itself",
    "gvisor > time holds while the supervisor is stopped",
  ],
  "the lab's runsc has no shim, and so no cgroups": ["gvisor > memory: 137", "gvisor > CPU: a busy loop"],
  "Debian 12's runsc fails /dev/tty and some statx calls, and a pod has no library of ours to mend them": [
    "gvisor > on a terminal, an empty",
    "gvisor > a mount point below",
  ],
};

if (!NODE) throw new Error("this needs the lab's node: run it through test/support/lab/node.sh");
process.env.COFFERDAM_KUBERNETES = join(directory({ "cluster.json": JSON.stringify(SETTINGS) }), "cluster.json");

beforeEach(({ task, skip }) => {
  const name = task.fullTestName;
  skip(!TIERS.some((tier) => name.includes(`on ${tier}`)), "it tries no tier of the suite's");
  for (const [reason, names] of Object.entries(LEFT_OUT))
    skip(
      names.some((words) => name.includes(words)),
      reason,
    );
});

const uids = new Map();

/** What the run started, and the rest of its workload's container, thread by thread. gVisor shows neither. */
pods.processesOf = (id) => {
  if (!uids.get(id) && existsSync(join(STATE, "runs", id, "scratch/pod.json"))) {
    const query = ["get", "pods", "-A", "-l", `cofferdam/run=${id}`, "-o", "jsonpath={..metadata.uid}"];
    uids.set(id, execFileSync("kubectl", ["--kubeconfig", KUBECONFIG, ...query], { encoding: "utf8" }));
  }
  const having = (file, words) => readProcesses(file).flatMap(([pid, text]) => (text.includes(words) ? [pid] : []));
  const helper = `/${uids.get(id)}/volumes/kubernetes.io~empty-dir/shared/helper /.cofferdam/helper `;
  const found = new Set([...having("environ", `COFFERDAM_RUN=${id}`), ...having("mountinfo", helper)]);
  return [...found].flatMap((pid) => (existsSync(`/proc/${pid}/task`) ? readdirSync(`/proc/${pid}/task`) : []));
};
