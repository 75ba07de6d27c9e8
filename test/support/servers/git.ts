import { spawn } from "node:child_process";
import { buffer } from "node:stream/consumers";

/** Answers with git's own smart HTTP server, which is a CGI program, for the repositories below `root`. */
export async function serveGit(root, request, response) {
  const { pathname, search } = new URL(request.url, "http://git.invalid");
  const env = {
    PATH: process.env.PATH,
    GIT_PROJECT_ROOT: root,
    GIT_HTTP_EXPORT_ALL: "1",
    REMOTE_USER: "agent",
    REQUEST_METHOD: request.method,
    PATH_INFO: pathname,
    QUERY_STRING: search.slice(1),
    CONTENT_TYPE: request.headers["content-type"],
    HTTP_CONTENT_ENCODING: request.headers["content-encoding"] ?? "",
  };
  const backend = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "ignore"] });
  request.pipe(backend.stdin.on("error", () => {}));
  const output = await buffer(backend.stdout);
  response.setHeader("content-type", /Content-Type: (.*)\r/.exec(output)?.[1] ?? "text/plain");
  response.end(output.subarray(output.indexOf("\r\n\r\n") + 4));
}
