/** This machine's side: its kernel, its mounts and the versions of its runtimes. No daemon or cluster is asked. */
import { execFile } from "node:child_process";
import { readFile, readlink } from "node:fs/promises";
import { release } from "node:os";
import { basename, resolve } from "node:path";
import { findTrusted, hostPath, SYSTEM_PATH } from "../../programs.ts";
import { FILES } from "./probe.ts";
import type { Host, Program } from "./types.ts";

const ASKING: Record<Program, string[]> = {
  runc: ["runc", "--version"],
  runsc: ["runsc", "--version"],
  qemu: ["qemu-system-x86_64", "--version"],
  firecracker: ["firecracker", "--version"],
  crio: ["crio", "--version"],
  kubectl: ["kubectl", "version", "--client"],
};

function versionOf(program: string, args: string[]): Promise<string> {
  return new Promise((settle) => {
    execFile(program, args, { cwd: "/", timeout: 30_000, maxBuffer: 65_536 }, (_, stdout) => {
      const match = /(?:GitVersion:"|version:? +|Firecracker )v?((?:release-)?\d[\w.+~-]*)/i.exec(stdout);
      settle(match?.[1] ?? "unknown");
    });
  });
}

/** A program in `workspace` may be a cloned repository's, and is not run. */
export async function readHost(workspace: string, wrapper: string[] = []): Promise<Host> {
  const usesKubectl = wrapper.some((word) => basename(word) === "kubectl");
  // A later word, such as bitnami/kubectl, may be no program that the user means to run.
  const named = wrapper[0]?.endsWith("/kubectl") ? resolve(wrapper[0]) : undefined;
  const find = (name: string) => findTrusted(name, [...hostPath(), ...SYSTEM_PATH], [workspace]);
  const asked = Object.entries(ASKING).map(async ([label, [name = "", ...args]]) => {
    const program = label === "kubectl" ? usesKubectl && (named ?? find(name)) : find(name);
    return program ? [[label, await versionOf(program, args)]] : [];
  });
  // There is no /proc on macOS, where a wrapper can still be checked.
  const absent = () => undefined;
  return {
    kernel: release(),
    bootId: (await readFile(FILES.boot_id, "utf8").catch(absent))?.trim(),
    pidNamespace: await readlink("/proc/self/ns/pid").catch(absent),
    mountinfo: (await readFile(FILES.mountinfo, "utf8").catch(absent)) ?? "",
    versions: Object.fromEntries((await Promise.all(asked)).flat()),
  };
}
