import { readFileSync } from "node:fs";

export interface MountEntry {
  /** The directory of the file system that is shown at `path`. */
  root: string;
  path: string;
  type: string;
  options: string[];
}

const unescapeOctal = (text = "") => text.replace(/\\([0-7]{3})/g, (_, code) => String.fromCharCode(parseInt(code, 8)));

/** This process's mounts, from the format that proc_pid_mountinfo(5) describes. */
export function mountTable(text = readFileSync("/proc/self/mountinfo", "utf8")): MountEntry[] {
  return text
    .split("\n")
    .filter(Boolean)
    .map((line) => {
      const fields = line.split(" ");
      const [type = "", , options = ""] = fields.slice(fields.indexOf("-") + 1);
      return { root: unescapeOctal(fields[3]), path: unescapeOctal(fields[4]), type, options: options.split(",") };
    });
}
