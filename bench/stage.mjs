// What every measurement shares: a server, an empty workspace, and the ways to run a command that are compared.
import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus, loadavg, release, tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { selfSigned } from "../scripts/lib/certificate.mjs";
import { CLI, IS_ROOT, ROOT, SetupError } from "../scripts/lib/process.mjs";

const HOST = "bench.example.test";
const SRT = join(ROOT, "node_modules/@anthropic-ai/sandbox-runtime");

export function describeMachine() {
  const { version } = JSON.parse(readFileSync(join(SRT, "package.json"), "utf8"));
  const processors = `${availableParallelism()} × ${cpus()[0]?.model}, load ${loadavg()[0].toFixed(1)}`;
  const who = IS_ROOT ? "as root" : "unprivileged";
  return `${processors}, ${who}; Linux ${release()}, Node ${process.version}, srt ${version}`;
}

export async function setStage() {
  const directory = mkdtempSync(join(tmpdir(), "cofferdam-bench-"));
  const [workspace, home] = ["workspace", "home"].map((name) => join(directory, name));
  for (const path of [workspace, home]) mkdirSync(path);
  const identity = selfSigned(HOST);
  const server = fork(new URL("upstream.mjs", import.meta.url));
  server.send(identity);
  const [[port, tlsPort]] = await once(server, "message");

  let files = 0;
  const save = (content) => {
    const path = join(directory, `settings-${files++}`);
    writeFileSync(path, typeof content === "string" ? content : JSON.stringify(content));
    return path;
  };
  const ca = save(identity.cert);
  // Nothing else is passed on: NODE_EXTRA_CA_CERTS alone adds tens of milliseconds to every start of Node.
  const { PATH, XDG_RUNTIME_DIR } = process.env;
  const env = { PATH, XDG_RUNTIME_DIR, HOME: home, COFFERDAM_HOME: join(directory, "state"), KEY: "made-up-key-0123" };

  const cofferdam = (isolation, rule, credentials) => {
    const egress = { allow: [rule], pin: { [HOST]: "127.0.0.1" }, upstreamCa: credentials && [ca] };
    const policy = save({ profile: "trusted", isolation, egress, credentials });
    return [process.execPath, CLI, "run", "--policy", policy, "--"];
  };
  const srtSettings = save({
    network: { allowedDomains: [`127.0.0.1:${port}`], deniedDomains: [] },
    filesystem: { denyRead: [], allowWrite: [workspace], denyWrite: [] },
  });
  const srt = [process.execPath, join(SRT, "dist/cli.js"), "--settings", srtSettings, "--"];
  const local = `http://127.0.0.1:${port}`;
  const named = `http://${HOST}:${port}`;
  const curl = "curl --silent --show-error --fail --speed-time 30";
  const bound = { KEY: { from: "env:KEY", hosts: [`${HOST}:${tlsPort}`] } };

  const start = ({ launcher }, command) => {
    const [program, ...args] = [...launcher, ...command];
    const child = spawn(program, args, { cwd: workspace, env });
    const done = Promise.all([text(child.stderr), once(child, "close")]).then(([stderr, [code]]) => {
      if (code !== 0) throw new SetupError(`${[program, ...args].join(" ")} exited with ${code}\n${stderr}`);
    });
    return { child, done };
  };

  // A route is a way to run a command, and the curl command and address by which that reaches the server.
  return {
    directory,
    direct: { launcher: [], curl, url: local },
    srtProxy: { launcher: srt, curl: `${curl} --noproxy ""`, url: local },
    srtTunnel: { launcher: srt, curl: `${curl} --noproxy "" --proxytunnel`, url: local },
    relayed: (tier) => ({ launcher: cofferdam(tier, `tcp://${HOST}:${port}`), curl, url: named }),
    inspected: (tier) => ({ launcher: cofferdam(tier, `${HOST}:${port}`), curl, url: named }),
    withCredential: (tier) => ({
      launcher: cofferdam(tier, `${HOST}:${tlsPort}`, bound),
      curl: `${curl} --http1.1 --header "Authorization: Bearer $KEY"`,
      url: `https://${HOST}:${tlsPort}`,
    }),
    start,
    async output(route, command) {
      const { child, done } = start(route, command);
      child.stdin.end();
      return (await Promise.all([text(child.stdout), done]))[0];
    },
    close() {
      server.disconnect();
      rmSync(directory, { recursive: true, force: true });
    },
  };
}
