/**
 * A real Docker engine or Kubernetes API server, in network, mount, PID and cgroup namespaces of its own. A command run
 * beside one has a private /run, no route and none of our environment, so it cannot reach the machine's own.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const LAB = process.env.COFFERDAM_LAB ?? "";
const NEEDS = { docker: "debs/usr/sbin/dockerd", kubernetes: "kube/bin/kube-apiserver" };
const NAMESPACES = ["--net", "--mount", "--pid", "--uts", "--cgroup"];
const ENV = {
  PATH: ["debs/usr/bin", "debs/usr/sbin", "kube/bin", "compose/bin"]
    .map((path) => join(LAB, path))
    .concat("/usr/sbin:/usr/bin:/sbin:/bin")
    .join(":"),
  HOME: "/run/lab",
  KUBECONFIG: "/run/lab/kubeconfig",
  COFFERDAM_LAB: LAB,
};

/** The image that the engine holds. Its default command sleeps. */
export const IMAGE = "local/busybox:1";

/** Why that lab cannot start here, if it cannot. */
export function missingLab(kind) {
  if (process.getuid() === 0 && LAB && existsSync(join(LAB, NEEDS[kind]))) return undefined;
  return "needs root, and COFFERDAM_LAB set to a directory that test/support/lab/fetch.sh has filled";
}

export async function startLab(kind) {
  const script = fileURLToPath(new URL(`${kind}.sh`, import.meta.url));
  const child = spawn("unshare", [...NAMESPACES, "--fork", "--kill-child", "--mount-proc", "bash", script], {
    env: ENV,
  });
  const ended = Promise.all([text(child.stderr), once(child, "close")]);
  const failure = await Promise.race([once(child.stdout, "data").then(() => undefined), ended]);
  if (failure) throw new Error(`the ${kind} lab did not start:\n${failure[0]}`);
  const target = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, "utf8").trim();

  const run = async (command, { input, env, cwd = "/" } = {}) => {
    const args = ["--target", target, ...NAMESPACES, "env", "--chdir", cwd, ...command];
    const program = spawn("nsenter", args, { env: { ...ENV, ...env } });
    program.stdin.on("error", () => {}).end(input);
    const [stdout, stderr, [code]] = await Promise.all([
      text(program.stdout),
      text(program.stderr),
      once(program, "close"),
    ]);
    return { code, stdout, stderr };
  };
  const output = async (command, input) => {
    const { code, stdout, stderr } = await run(command, { input });
    if (code !== 0) throw new Error(`${command.join(" ")} exited with ${code}\n${stderr}`);
    return stdout;
  };
  const close = async () => {
    child.stdin.end();
    await ended;
  };
  // The client, aimed at the lab's engine from outside its namespaces.
  const docker = [join(LAB, "debs/usr/bin/docker"), `--host=unix:///proc/${target}/root/run/docker.sock`];
  return { run, output, docker, close };
}
