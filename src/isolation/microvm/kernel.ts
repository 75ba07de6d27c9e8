/** Takes the guest's kernel and modules from the distribution's package, which is unpacked and never installed. */
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, extname, join, resolve } from "node:path";
import { CofferdamError } from "../../errors.ts";
import { findProgram } from "../../programs.ts";
import { printable } from "../../text.ts";
import { cached } from "./cache.ts";
import { digest } from "./vmm.ts";

/** Debian's and Ubuntu's kernels for guests. */
const PACKAGES = ["linux-image-cloud-amd64", "linux-image-virtual"];
const MODULES = ["virtio_mmio", "virtio_console", "vmw_vsock_virtio_transport", "fuse", "tun", "unix_diag", "tcp_diag"];
const COMPRESSORS = [
  { program: "xz", extension: ".xz", magic: "fd377a58" },
  { program: "zstd", extension: ".zst", magic: "28b52ffd" },
  { program: "gzip", extension: ".gz", magic: "1f8b" },
  { program: "lz4", extension: ".lz4", magic: "02214c18" },
];
const BY_HAND = "Or unpack a kernel package, and set COFFERDAM_KERNEL to the directory that holds its boot/ and lib/.";
const DEADLINE_MS = 600_000;

const failure = (cause: string, fix: string) =>
  new CofferdamError("isolation", `cannot assemble the microVM's guest: ${cause}`, { fix: [fix, BY_HAND] });

function run(name: string, args: string[], { cwd = "/", input = Buffer.alloc(0) as Buffer } = {}): Promise<Buffer> {
  const program = findProgram(name);
  if (!program) throw failure(`${name}: not found`, `Install ${name}.`);
  const options = { cwd, env: { ...process.env, LC_ALL: "C" }, timeout: DEADLINE_MS, maxBuffer: 2 ** 29 };
  return new Promise((resolve, reject) => {
    const child = execFile(program, args, { ...options, encoding: "buffer" }, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const cause = printable(`${stderr}`.trim().split("\n").at(-1) || error.message);
      reject(failure(`${name}: ${cause}`, "Check the disk's free space, and run: sudo apt-get update"));
    });
    child.stdin?.on("error", () => {}).end(input);
  });
}

/** The packages that hold the current release, which the package with the lasting name depends on. */
async function releasePackages(names: string[]): Promise<string[]> {
  const listing = await run("apt-cache", ["depends", "--important", ...names]).catch(() => "");
  const pattern = /^ +Depends: (linux-(?:image|modules|binary)-\d\S*)$/gm;
  const found = [...`${listing}`.matchAll(pattern)].map(([, name]) => `${name}`);
  return found.length > 0 ? [...new Set([...found, ...(await releasePackages(found))])] : [];
}

async function download(work: string, progress: (text: string) => void): Promise<string> {
  const names = await releasePackages(PACKAGES);
  if (names.length === 0) throw failure(`apt knows neither ${PACKAGES.join(" nor ")}`, "Run: sudo apt-get update");
  progress(`downloading the guest's kernel, once: ${names.join(" ")}`);
  await run("apt-get", ["download", ...names], { cwd: work });
  progress("unpacking the guest's kernel");
  for (const name of readdirSync(work)) await run("dpkg-deb", ["--extract", name, "tree"], { cwd: work });
  return join(work, "tree");
}

function locate(tree: string): { image: string; modules: string } {
  const places = ["usr/lib/modules", "lib/modules"].map((path) => join(tree, path)).filter((path) => existsSync(path));
  const found = places
    .flatMap((place) => readdirSync(place).map((release) => join(place, release)))
    .sort(new Intl.Collator("en", { numeric: true }).compare)
    .flatMap((modules) =>
      [join(modules, "vmlinuz"), join(tree, `boot/vmlinuz-${basename(modules)}`)].map((image) => ({ image, modules })),
    )
    .findLast(({ image }) => existsSync(image));
  if (found) return found;
  throw failure(`${printable(tree)} holds no boot/vmlinuz-RELEASE with its lib/modules/RELEASE`, "Check the path.");
}

const moduleName = (path: string) =>
  basename(path)
    .replace(/\.ko\b.*/, "")
    .replaceAll("-", "_");

/** Each module comes after those that it needs. */
async function collectModules(directory: string): Promise<Map<string, Buffer>> {
  const paths = readdirSync(directory, { recursive: true, encoding: "utf8" }).filter((path) => /\.ko\b/.test(path));
  const builtIn = readFileSync(join(directory, "modules.builtin"), "utf8").split("\n").map(moduleName);
  const modules = new Map<string, Buffer>();
  async function add(name: string): Promise<void> {
    if (modules.has(name) || builtIn.includes(name)) return;
    const path = paths.find((candidate) => moduleName(candidate) === name);
    if (!path) throw failure(`the kernel has no ${name} module`, "Use a kernel that is built for guests.");
    const input = readFileSync(join(directory, path));
    const compressor = COMPRESSORS.find(({ extension }) => extension === extname(path));
    const content = compressor ? await run(compressor.program, ["-dc"], { input }) : input;
    const [, needs = ""] = /\0depends=([\w,-]*)\0/.exec(content.toString("latin1")) ?? [];
    for (const need of needs.split(",").filter(Boolean)) await add(moduleName(need));
    modules.set(name, content);
  }
  for (const name of MODULES) await add(name);
  return modules;
}

/** The kernel itself, out of a bzImage. The x86 boot protocol gives the offsets. */
export function decompressKernel(image: Buffer): Promise<Buffer> {
  const start = (image.readUInt8(0x1f1) + 1) * 512 + image.readUInt32LE(0x248);
  const payload = image.subarray(start, start + image.readUInt32LE(0x24c));
  const compressor = COMPRESSORS.find(({ magic }) => payload.toString("hex", 0, 4).startsWith(magic));
  if (!compressor) throw failure("the kernel is compressed in an unknown way", "Use QEMU in place of Firecracker.");
  // The kernel's build appends the size, which only gzip's format has a place for.
  return run(compressor.program, ["-dc"], { input: compressor.program === "gzip" ? payload : payload.subarray(0, -4) });
}

/** The name of the cache's entry. It takes no look at the package, so a start asks apt nothing. */
export function kernelName(): string {
  const { COFFERDAM_KERNEL } = process.env;
  if (!COFFERDAM_KERNEL) return "kernel-1";
  const { image } = locate(resolve(COFFERDAM_KERNEL));
  return `kernel-1-${digest(image, `${statSync(image).mtimeMs}`)}`;
}

/** A directory with `vmlinuz`, and `modules/`, whose names sort in the order of loading. */
export function guestKernel(progress: (text: string) => void): Promise<string> {
  return cached(kernelName(), async (entry, work) => {
    const { COFFERDAM_KERNEL } = process.env;
    const { image, modules } = locate(COFFERDAM_KERNEL ? resolve(COFFERDAM_KERNEL) : await download(work, progress));
    mkdirSync(join(entry, "modules"), { recursive: true });
    writeFileSync(join(entry, "vmlinuz"), readFileSync(image));
    for (const [index, [name, content]] of [...(await collectModules(modules))].entries()) {
      writeFileSync(join(entry, "modules", `${100 + index}-${name}`), content);
    }
  });
}
