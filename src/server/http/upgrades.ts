/** Node takes a request to upgrade out of HTTP's hands. These go through the routes, and their checks, like any other. */
import { type RequestListener, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";

export function routeUpgrades(server: Server, handle: RequestListener): void {
  server.on("upgrade", (request, socket: Socket, head) => {
    const { method, url, httpVersion, headers, rawHeaders } = request;
    socket.on("error", () => {}).unshift(head);
    if (method === "GET" && headers.upgrade?.toLowerCase() === "websocket") {
      const response = Object.assign(new ServerResponse(request), { shouldKeepAlive: false });
      // A request that was sent ahead of this one may still be being answered.
      if ((socket as { _httpMessage?: unknown })._httpMessage) return void socket.destroy();
      response.once("finish", () => socket.destroySoon()).assignSocket(socket);
      return handle(request, response);
    }
    // Some clients offer h2c with every request. It is declined, and the request is parsed anew, with its body.
    const lines = rawHeaders.flatMap((name, n) =>
      n % 2 === 0 && name.toLowerCase() !== "upgrade" ? `${name}: ${rawHeaders[n + 1]}\r\n` : [],
    );
    socket.unshift(Buffer.from(`${method} ${url} HTTP/${httpVersion}\r\n${lines.join("")}\r\n`, "latin1"));
    server.emit(socket instanceof TLSSocket ? "secureConnection" : "connection", socket);
  });
}
