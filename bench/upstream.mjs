// The benchmark's server, in a process of its own. GET /N sends N bytes; any other method counts what it is sent.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { Readable } from "node:stream";

const BLOCK = Buffer.alloc(1024 ** 2, "0123456789 the quick brown fox\n");

function* blocks(size) {
  for (let left = size; left > 0; left -= BLOCK.length) yield BLOCK.subarray(0, left);
}

async function answer(request, response) {
  if (request.method !== "GET") {
    let size = 0;
    for await (const chunk of request) size += chunk.length;
    return response.end(String(size));
  }
  const size = Number.parseInt(request.url.slice(1), 10);
  response.setHeader("content-length", size);
  if (size <= BLOCK.length) response.end(BLOCK.subarray(0, size));
  else Readable.from(blocks(size), { objectMode: false }).pipe(response);
}

const [identity] = await once(process, "message");
const servers = [http.createServer(answer), https.createServer(identity, answer)];
await Promise.all(servers.map((server) => once(server.listen(0, "127.0.0.1"), "listening")));
process.on("disconnect", () => process.exit());
process.send(servers.map((server) => server.address().port));
