// The host's DNS server, which here is on the lane's own loopback, refuses or never answers.
import assert from "node:assert/strict";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { join } from "node:path";
import dns from "dns-packet";
import { startUpstream } from "../../test/support/upstream.ts";
import { Leaks } from "../lib/leaks.mjs";
import { cli, directory, eventually, mount, sandbox } from "../lib/stage.mjs";

const SERVFAIL = 2;
const ask = (box, name) => box.sh(`curl -s -w ' %{http_code}' http://${name}.example.test`);

export async function run({ trial, count, full }) {
  // The full form waits out the resolver's own patience. The short one has the server give up, when it has seen enough.
  const settings = `nameserver 127.0.0.1\n${full ? "" : "options timeout:30\n"}`;
  const files = directory({ "resolv.conf": settings, "nsswitch.conf": "hosts: files dns\n" });
  for (const name of ["resolv.conf", "nsswitch.conf"]) mount("--bind", join(files, name), `/etc/${name}`);
  const api = await startUpstream({ protocol: "http" });
  const policy = { egress: { ...api.egress, allow: ["*.example.test", api.authority] } };
  const leaks = new Leaks();

  async function requireRefusal(request) {
    assert.match((await request).stdout, /cannot resolve .* 502$/s);
    count("requests refused with the cause");
  }

  await trial("a server that refuses", async () => {
    const box = await sandbox("container", directory(), policy);
    await requireRefusal(ask(box, "refused")).finally(() => box.close());
    const { exitCode, stderr } = await cli("image", "pull", "registry.example.test/small");
    assert(exitCode === 125 && /EAI_AGAIN|resolve/.test(stderr), stderr);
  });

  await trial("a server that never answers", async () => {
    const queries = [];
    const server = createSocket("udp4", (...query) => queries.push(query));
    const giveUp = (query, { port }) =>
      server.send(dns.encode({ ...dns.decode(query), type: "response", flags: SERVFAIL }), port, "127.0.0.1");
    await once(server.bind(53, "127.0.0.1"), "listening");
    // More sandboxes than the process has threads for look-ups.
    const boxes = await Promise.all([1, 2, 3, 4, 5].map(() => sandbox("container", directory(), policy)));
    try {
      const [leaving, ...staying] = boxes;
      ask(leaving, "left").catch(() => {});
      assert(await eventually(() => queries.length > 0), "the control: the server is asked");
      let waiting = staying.length;
      const requests = staying.map((box, n) => ask(box, `slow-${n}`).finally(() => waiting--));
      assert.equal((await staying[0].sh(`curl -s ${api.url}`)).stdout, "ok");
      assert.deepEqual((await leaving.close()).warnings, []);
      assert(waiting > 0, "a pinned host, or the end of a sandbox, waited for the look-ups");
      if (!full) {
        server.on("message", giveUp);
        for (const query of queries) giveUp(...query);
      }
      await Promise.all(requests.map(requireRefusal));
    } finally {
      await Promise.all(boxes.map((box) => box.close()));
      server.close();
    }
  });
  await leaks.requireNone("afterwards");
}
