/** Ordinary clients, with no settings of their own, through the gateway. */
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { WebSocketServer } from "ws";
import { serveGit } from "../support/servers/git.ts";
import { startPostgres } from "../support/servers/postgres.ts";
import { run } from "../support/servers/program.ts";
import { startSshd } from "../support/sshd.ts";
import { startUpstream } from "../support/upstream.ts";
import { directory, sandbox, TIERS } from "./harness.ts";

const KEY = "made-up-key-0123456789abcdef";

const JAVA = `
import java.net.URI;
import java.net.http.*;

public class Fetch {
  public static void main(String[] urls) throws Exception {
    for (String url : urls) {
      var request = HttpRequest.newBuilder(URI.create(url)).POST(HttpRequest.BodyPublishers.ofString("hello")).build();
      var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
      System.out.println(response.version() + " " + response.body());
    }
  }
}`;

/** The flags are those that Python 3.13 turns on by default. */
const PYTHON = `
import ssl, sys, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
print(urllib.request.urlopen(sys.argv[1], b"hello", context=context).read().decode())`;

const servers = {};
const streams = [];
const fixture = {};

async function handler(request, response) {
  if (request.url.startsWith("/acme/")) return serveGit(servers.sshd.home, request, response);
  if (request.url === "/events") return streams.push(response.writeHead(200, { "content-type": "text/event-stream" }));
  if (request.url !== "/digest") return response.end(await text(request));
  const hash = createHash("sha256");
  for await (const chunk of request) hash.update(chunk);
  response.end(`${hash.digest("hex")}  -\n`);
}

beforeAll(async () => {
  const [api, bound, plain, sshd, postgres] = await Promise.all([
    startUpstream({ protocol: "h2", handler }),
    startUpstream({ handler }),
    startUpstream({ protocol: "http", handler }),
    startSshd(),
    startPostgres(),
  ]);
  Object.assign(servers, { api, bound, plain, sshd, postgres });
  new WebSocketServer({ server: bound.server }).on("connection", (peer, { headers }) => {
    peer.on("message", (data) => peer.send(`${data}, ${headers.authorization}`));
  });
  const read = (path) => readFileSync(path, "utf8");
  fixture.files = { "Fetch.java": JAVA, known_hosts: read(join(sshd.home, "known_hosts")) };
  fixture.sshKey = read(sshd.key);
  const classes = directory(fixture.files);
  await run("javac", ["Fetch.java"], { cwd: classes });
  fixture.files["Fetch.class"] = readFileSync(join(classes, "Fetch.class"));
});

afterAll(() => Promise.all(Object.values(servers).map((server) => server.close())));

describe.each(TIERS)("on %s", (tier) => {
  let box: Awaited<ReturnType<typeof sandbox>>;
  const output = async (command, options?) => {
    const result = await (Array.isArray(command) ? box.exec(command, options) : box.sh(command, options));
    expect(result, result.stderr).toMatchObject({ exitCode: 0 });
    return result.stdout;
  };

  beforeAll(async () => {
    const { api, bound, plain, sshd, postgres } = servers;
    const egress = {
      allow: [api.authority, bound.authority, plain.authority, sshd.rule, `tcp://${postgres.host}:${postgres.port}`],
      pin: { "*.example.test": "127.0.0.1" },
      upstreamCa: [api.caFile, bound.caFile, postgres.caFile],
      proxy: false,
    };
    const credentials = { API_KEY: { from: `file:${join(directory({ key: KEY }), "key")}`, hosts: [bound.authority] } };
    const workspace = { path: directory(fixture.files) };
    box = await sandbox(tier, { egress, credentials, workspace }, { shared: true });
  });

  test("curl speaks HTTP/1.1 and HTTP/2", async () => {
    const script = `for flag in --http1.1 --http2; do curl -sS $flag -d hi -w ' %{http_version} ' ${servers.api.url}; done`;
    expect(await output(script)).toBe("hi 1.1 hi 2 ");
  });

  test("Node's fetch works with no proxy settings", async () => {
    const script = `fetch(process.argv[1], { method: "POST", body: "hello" }).then((it) => it.text()).then(console.log)`;
    expect(await output([process.execPath, "-e", script, servers.api.url])).toBe("hello\n");
  });

  test("Python accepts the certificate under its strictest flags", async () => {
    expect(await output(["/usr/bin/python3", "-c", PYTHON, servers.api.url])).toBe("hello\n");
  });

  test("Java works over HTTP/2, and over plain HTTP despite its offer to upgrade", async () => {
    const command = ["/usr/bin/java", "-XX:TieredStopAtLevel=1", "Fetch", servers.api.url, servers.plain.url];
    expect(await output(command)).toBe("HTTP_2 hello\nHTTP_1_1 hello\n");
  });

  test("git clones over HTTPS, by its variable or by its TLS library's own path, and only thanks to the run's CA", async () => {
    const url = `${servers.api.url}/acme/app.git`;
    expect(await output(`git clone -q ${url} /tmp/a && cat /tmp/a/README`)).toBe("hello\n");
    expect(await output(`env -i /usr/bin/git ls-remote ${url}`)).toContain("refs/heads/main");
    const untrusting = await box.sh(
      `cat > /tmp/other.pem; GIT_SSL_CAINFO=/tmp/other.pem GIT_SSL_CAPATH=/tmp/a git ls-remote ${url}`,
      {
        input: servers.api.ca,
      },
    );
    expect(untrusting.stderr).toContain("certificate");
  });

  test("psql works under a tcp:// rule, and verifies the real server", async () => {
    const { host, port } = servers.postgres;
    const settings = `host=${host} port=${port} user=admin dbname=postgres sslmode=verify-full sslrootcert=$SSL_CERT_FILE`;
    expect(await output(`psql -XAtc 'select 6 * 7' "${settings}"`)).toBe("42\n");
  });

  test("ssh works under a tcp:// rule", async () => {
    const { host, port } = servers.sshd;
    const ssh = `ssh -i /tmp/key -o UserKnownHostsFile=known_hosts -p ${port} git@${host}`;
    expect(await output(`umask 077; cat > /tmp/key; echo hello | ${ssh} cat`, { input: fixture.sshKey })).toBe(
      "hello\n",
    );
  });

  test.each(["api", "bound"])("each server-sent event from the %s server arrives as it is sent", async (name) => {
    const client = box.spawn(["curl", "-sSN", `${servers[name].url}/events`]);
    await expect.poll(() => streams.length, { timeout: 20_000 }).toBe(1);
    const stream = streams.pop();
    for (const event of ["data: 1\n\n", "data: 2\n\n"]) {
      stream.write(event);
      expect(`${await once(client.stdout, "data")}`).toBe(event);
    }
    stream.end();
    expect(await client.exited).toBe(0);
  });

  test("WebSocket frames flow after the upgrade, without the key that the server echoes", async () => {
    const script = `
      const headers = { authorization: "Bearer " + process.env.API_KEY };
      const socket = new WebSocket(process.argv[1], { headers });
      socket.onopen = () => socket.send("hello");
      socket.onmessage = ({ data }) => { console.log(data); socket.close(); };`;
    const url = servers.bound.url.replace("https", "wss");
    const shown = await output([process.execPath, "--experimental-websocket", "-e", script, url]);
    expect(shown).toBe(`hello, Bearer ${"*".repeat(KEY.length)}\n`);
  });

  test("a placeholder in a body passes as it is, while the one in the header is swapped", async () => {
    const script = `curl -sS -H "Authorization: Bearer $API_KEY" -d "I saw $API_KEY" ${servers.bound.url}; echo; echo "I saw $API_KEY"`;
    const [echoed, sent] = (await output(script)).split("\n");
    expect(echoed).toBe(sent);
    expect(sent).not.toContain(KEY);
    expect(servers.bound.requests.at(-1).headers.authorization).toBe(`Bearer ${KEY}`);
  });

  test("a large upload arrives whole", async () => {
    const script = `head -c 16000000 /dev/urandom > /tmp/big; sha256sum < /tmp/big; curl -sST /tmp/big ${servers.api.url}/digest`;
    const [inside, upstream] = (await output(script)).split("\n");
    expect(upstream).toBe(inside);
  });
});
