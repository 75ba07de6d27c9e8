import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";
import { createServer, LARGEST_MESSAGE } from "./server.ts";
import type { Session } from "./session.ts";

/** `gone` settles when the client has left. */
export function serveOnStdio(session: Session, tell: (text: string) => void) {
  const transport = new StdioServerTransport(process.stdin, process.stdout, { maxBufferSize: LARGEST_MESSAGE });
  const onerror = ({ message }: Error) => tell(`the client's message was not taken: ${message.slice(0, 200)}`);
  const served = serveStdio(() => createServer(session), { transport, onerror });
  const gone = new Promise<void>((resolve) => {
    const { onclose } = transport;
    transport.onclose = () => {
      onclose?.();
      resolve();
    };
  });
  return { gone, close: () => Promise.all([served.close(), session.close()]).then(() => process.stdin.destroy()) };
}
