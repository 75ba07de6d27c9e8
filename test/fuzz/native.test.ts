/** The helper's parsers under libFuzzer, AddressSanitizer and UndefinedBehaviorSanitizer. */
import { execFile } from "node:child_process";
import { basename, join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { directoryWith } from "../support/servers/program.ts";
import { announce, SECONDS, SEED, TIMEOUT } from "./support.ts";

const NATIVE = join(import.meta.dirname, "../../native");
const TARGETS = {
  guest: ["guest/guest.c", "guest/spawn.c", "words.c"],
  records: ["traced", "protobuf", "report", "paths", "calls"].map((name) => `record/${name}.c`),
  files: ["files", "nodes", "entries", "link"].map((name) => `vm/${name}.c`),
  archive: ["snapshot/archive.c"],
};
const SHORT_RUNS = 3000;
const FEWEST_EDGES = 80;
/** What only computes, and so needs no stand-in. */
const PURE = new RegExp(
  `^(${[
    "__(asan|ubsan|sanitizer|sancov|start|stop)_.*|__errno_location|__libc_current_sigrtmin|_GLOBAL_OFFSET_TABLE_",
    "mem(chr|cmp|cpy|move|pcpy|set)|bcmp|str(n?cmp|n?len|r?chr|cpy|cspn|ndup|sep|str|tol|toull?)|atoi|basename",
    "calloc|realloc|free|snprintf|vasprintf|qsort|bsearch|t(search|find|delete)|sig(add|empty|fill)set|inet_ntop|ntoh[ls]",
  ].join("|")})$`,
);
const FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-gline-tables-only", `-I${NATIVE}`, "-fno-sanitize-recover=all"];
const SANITIZED = [...FLAGS, "-fsanitize=fuzzer-no-link,address,undefined"];

let cwd;
const run = (program, ...args) => promisify(execFile)(program, args, { cwd, maxBuffer: 1 << 26 });
const harness = (name) => join(import.meta.dirname, "native", `${name}.c`);

beforeAll(async () => {
  cwd = directoryWith();
  await run("clang", ...SANITIZED, "-c", join(NATIVE, "helper.c"));
  await run("clang", ...FLAGS, "-O2", "-fsanitize=address", "-c", harness("harness"));
});

async function build(name, sources) {
  await run("clang", ...SANITIZED, "-c", ...sources.map((source) => join(NATIVE, source)));
  await run("ld", "-r", "-o", "ours.o", "helper.o", ...sources.map((source) => `${basename(source, ".c")}.o`));
  const outside = (await run("nm", "-u", "--format=just-symbols", "ours.o")).stdout.trim().split("\n");
  const fakes = outside.filter((call) => !PURE.test(call)).map((call) => `--redefine-sym=${call}=fake_${call}`);
  const variables = ["bss", "data"].map((section) => `--rename-section=.${section}=helper_${section}`);
  await run("objcopy", ...fakes, ...variables, "ours.o");
  await run("clang", ...FLAGS, "-fsanitize=fuzzer,address,undefined", "-o", name, harness(name), "harness.o", "ours.o");
}

test.for(Object.entries(TARGETS))("%s survives libFuzzer", { timeout: TIMEOUT }, async ([name, sources]) => {
  await build(name, sources);
  const length = `-runs=${SECONDS ? -1 : SHORT_RUNS}`;
  // The harness counts what is left allocated, since the helper's processes end without freeing.
  const options = [
    "-max_len=512",
    "-len_control=0",
    "-timeout=20",
    "-detect_leaks=0",
    "-print_funcs=0",
    "-print_final_stats=1",
  ];
  const { code, stderr } = await run(
    "env",
    "ASAN_OPTIONS=detect_leaks=0",
    `./${name}`,
    `-seed=${SEED}`,
    length,
    ...options,
  ).catch((failure) => failure);
  expect(code, stderr.replace(/^#\d+\t.*\n/gm, "")).toBeUndefined();
  const [, executions] = /number_of_executed_units: (\d+)/.exec(stderr);
  const edges = Number(stderr.match(/(?<= cov: )\d+/g).at(-1));
  // A harness whose inputs no longer get past the first check would otherwise pass.
  expect(edges).toBeGreaterThan(FEWEST_EDGES);
  announce(`native ${name} (${edges} edges)`, executions);
});
