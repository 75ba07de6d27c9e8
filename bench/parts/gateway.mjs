// The gateway. Each part prints its figures, and gives its targets as ratios within this run.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { SetupError } from "../../scripts/lib/process.mjs";
import { compare, heading, row } from "../compare.mjs";

const GB = 1e9;
const SIZES = { download: [GB, 10 * GB], upload: [GB / 2, 2 * GB] };
const REQUESTS = 2000;

function expectBytes(got, wanted) {
  if (Number(got) !== wanted) throw new SetupError(`a transfer moved ${got} bytes in place of ${wanted}`);
}

/** Gives a script's output. One request goes first, and is repeated until it passes: srt's proxy may not be up yet. */
function whenReady(stage, route, script) {
  const ready = `${route.curl} --retry 3 --retry-connrefused ${route.url}/0`;
  return stage.output(route, ["sh", "-c", `${ready}; ${script}`]);
}

/** The routes that the targets are about: like srt, the container shares the host's kernel. */
function sharedKernel(stage) {
  return {
    "no sandbox": stage.direct,
    "srt, HTTP through its proxy": stage.srtProxy,
    "srt, a tunnel through its proxy": stage.srtTunnel,
    "container, relayed": stage.relayed("container"),
    "container, inspected HTTP": stage.inspected("container"),
    "container, inspected HTTPS with a credential": stage.withCredential("container"),
  };
}

export async function throughput(stage) {
  heading("Throughput: one download of 0.5 GB by curl");
  const routes = {
    ...sharedKernel(stage),
    "gVisor, relayed (0.05 GB)": { ...stage.relayed("gvisor"), bytes: GB / 20 },
    "gVisor, inspected HTTP (0.05 GB)": { ...stage.inspected("gvisor"), bytes: GB / 20 },
  };
  const [, proxy, tunnel, relayed, inspected] = await compare(
    routes,
    3,
    "MB/s",
    async ({ bytes = GB / 2, ...route }) => {
      const download = `${route.curl} --output /dev/null --write-out "%{size_download} %{time_total}" ${route.url}/${bytes}`;
      const [size, seconds] = (await whenReady(stage, route, download)).split(" ");
      expectBytes(size, bytes);
      return bytes / 1e6 / seconds;
    },
  );
  return [
    { name: "relayed throughput / srt's tunnel", ratio: relayed / tunnel, least: 3.5 },
    { name: "inspected HTTP throughput / srt's proxy", ratio: inspected / proxy, least: 1.7 },
  ];
}

export async function requests(stage) {
  heading(`Time for each of ${REQUESTS} small requests on one connection`);
  const routes = {
    ...sharedKernel(stage),
    "gVisor, inspected HTTP": stage.inspected("gvisor"),
  };
  const time = async (route) => {
    const script = `date +%s%N; ${route.curl} "${route.url}/1?[1-${REQUESTS}]" | wc -c; date +%s%N`;
    const [began, size, ended] = (await whenReady(stage, route, script)).split("\n");
    expectBytes(size, REQUESTS);
    return (ended - began) / 1000 / REQUESTS;
  };
  const [direct, srt, , , inspected] = await compare(routes, 5, "µs", time, 10);
  return [
    { name: "time added per inspected request / srt's proxy", ratio: (inspected - direct) / (srt - direct), most: 0.5 },
  ];
}

export async function memory(stage) {
  heading("Peak memory of the cofferdam process, over inspected HTTPS with a credential");
  const route = stage.withCredential("container");
  const transfers = {
    download: `${route.curl} --output /dev/null --write-out "%{size_download}" ${route.url}/$size`,
    upload: `head -c $size /dev/zero | ${route.curl} --upload-file - ${route.url}/sink`,
  };
  const targets = [];
  for (const [name, transfer] of Object.entries(transfers)) {
    const { child, done } = stage.start(route, ["sh", "-ec", `while read size; do ${transfer}; echo; done`]);
    const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    const peaks = [];
    for (const size of SIZES[name]) {
      child.stdin.write(`${size}\n`);
      expectBytes((await Promise.race([lines.next(), done]))?.value ?? (await done), size);
      peaks.push(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))[1] / 1024);
      row(`after one ${name} of ${size / GB} GB`, peaks.at(-1), "MiB");
    }
    child.stdin.end();
    await done;
    const [small, large] = SIZES[name];
    targets.push({
      name: `memory after a ${large / GB} GB ${name} / after ${small / GB} GB`,
      ratio: peaks[1] / peaks[0],
      most: 1.25,
    });
  }
  return targets;
}
