/** The guest's first file system: the helper as init, and the kernel's modules. */
import { constants, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { HELPER_PATH } from "../../paths.ts";

const { S_IFCHR, S_IFDIR, S_IFREG } = constants;
const padded = (bytes: Buffer) => [bytes, Buffer.alloc(-bytes.length & 3)];

/** One member of a cpio archive in the "newc" format, the only one that the kernel reads. */
function member(name: string, mode: number, content: Buffer = Buffer.alloc(0), [major, minor] = [0, 0]): Buffer[] {
  const fields = [0, mode, 0, 0, 1, 0, content.length, 0, 0, major, minor, name.length + 1, 0];
  const header = `070701${fields.map((field) => field.toString(16).padStart(8, "0")).join("")}${name}\0`;
  return [...padded(Buffer.from(header)), ...padded(content)];
}

export function initramfs(modules: string, wanted: (name: string) => boolean): Buffer {
  return Buffer.concat([
    ...member("init", S_IFREG | 0o755, readFileSync(HELPER_PATH)),
    ...member("dev", S_IFDIR | 0o755),
    ...member("dev/console", S_IFCHR | 0o600, undefined, [5, 1]),
    ...member("modules", S_IFDIR | 0o755),
    ...readdirSync(modules)
      .filter(wanted)
      .flatMap((name) => member(`modules/${name}`, S_IFREG | 0o644, readFileSync(join(modules, name)))),
    ...member("TRAILER!!!", 0),
  ]);
}
