// The least that a supervisor in Node can do: a key, a control socket, and one command in new namespaces, through pipes.
import { spawn } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:net";

const [program, ...args] = process.argv.slice(2);
const server = createServer().listen(`\0cofferdam-bench-${process.pid}`);
generateKeyPairSync("ec", { namedCurve: "P-256" });
const child = spawn(program, args);
process.stdin.pipe(child.stdin);
child.stdout.pipe(process.stdout);
child.stderr.pipe(process.stderr);
child.on("close", (code) => {
  process.exitCode = code ?? 1;
  server.close();
});
