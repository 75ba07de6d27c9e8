// Serves one small image, by the reading half of the OCI distribution API.
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { addImage, busyboxLayer, tarOf } from "../../test/support/image.ts";
import { listen } from "../../test/support/upstream.ts";
import { directory } from "./stage.mjs";

/** Prints "whole" only in an image that has both layers. */
export const CHECK_IMAGE = "test -s /etc/image-marker && cat /etc/top";

/** `registry.send` may be replaced, to deliver a blob badly. */
export async function startRegistry() {
  const layout = directory();
  const manifest = addImage(layout, [await busyboxLayer(), await tarOf([["etc/top", "whole"]])]);
  const server = createServer(({ url }, response) => {
    const digest = /\/blobs\/(.*)/.exec(url)?.[1] ?? manifest.digest;
    const body = readFileSync(join(layout, "blobs", digest.replace(":", "/")));
    response.writeHead(200, { "content-type": manifest.mediaType, "content-length": body.length });
    registry.send(response, body);
  });
  const listener = await listen(server);
  const registry = {
    ...listener,
    image: `localhost:${listener.port}/small:1`,
    send: (response, body) => response.end(body),
  };
  return registry;
}
