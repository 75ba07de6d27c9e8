import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import https from "node:https";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { callWith } from "../credentials/minters/support.ts";
import { asUser } from "../egress/registries/support.ts";
import { startGitHub } from "../support/servers/github.ts";
import { startMinio } from "../support/servers/minio.ts";
import { startOAuth } from "../support/servers/oauth.ts";
import { describeWith } from "../support/servers/program.ts";
import { startVault } from "../support/servers/vault.ts";
import { listen } from "../support/upstream.ts";
import { cli, directory, on, STATE, sandbox, start, startCli, TIERS } from "./harness.ts";

const NODE = join(process.execPath, "../..");

/** Stands before a provider and keeps its answers, which is how the test learns what was minted. */
async function tap({ port, caFile }) {
  const answers: string[] = [];
  const server = createServer((request, response) => {
    const { method, url: path, headers } = request;
    const options = { host: "127.0.0.1", port, ca: readFileSync(caFile), method, path, headers };
    request.pipe(
      https.request(options, async (answer) => {
        const body = await buffer(answer);
        answers.push(body.toString());
        response.writeHead(answer.statusCode, answer.headers).end(body);
      }),
    );
  });
  const listener = await listen(server);
  const seen = (pattern) => answers.flatMap((answer) => pattern.exec(answer)?.[1] ?? []);
  return { ...listener, url: `http://127.0.0.1:${listener.port}`, seen };
}

const found = (secrets: string[], data: Buffer) =>
  secrets.filter((secret) => [secret, btoa(secret), encodeURIComponent(secret)].some((form) => data.includes(form)));

/** Every file but the host's read-only programs, and the environment and arguments of every process. */
async function contentsOf(box) {
  const skipped = ["/usr", NODE, "/proc", "/sys", "/dev"].map((path) => `--exclude=.${path}`);
  const output = async (argv) => buffer((await box.spawn(argv)).stdout);
  return {
    files: await output(["tar", "-cf-", "--anchored", ...skipped, "-C", "/", ".", "dev/shm"]),
    processes: await output(["sh", "-c", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline"]),
  };
}

async function stateContents() {
  const { stdout } = await start(["sh", "-c", 'find "$0" -type f -exec cat {} + | base64 -w0', STATE]).done;
  return Buffer.from(stdout, "base64");
}

describeWith(["vault", "minio"], "minted credentials", () => {
  let vault;
  let minio;
  let oauth;
  let github;
  let taps;
  let job;
  beforeAll(async () => {
    [vault, minio, oauth, github] = await Promise.all([startVault(), startMinio(), startOAuth(), startGitHub()]);
    taps = { vault: await tap(vault), sts: await tap(minio) };
    const entry = fileURLToPath(new URL("minters/s3-job.mjs", import.meta.url));
    job = (await build({ entryPoints: [entry], bundle: true, platform: "node", write: false })).outputFiles[0].text;
  });
  afterAll(() => Promise.all([vault, minio, oauth, github, taps?.vault, taps?.sts].map((server) => server?.close())));

  const at = (name, { port }) => `${name}.example.test:${port}`;
  const keys = () => ({ KEY_V: vault.key, KEY_A: minio.key, KEY_O: oauth.key, KEY_G: github.key });
  const database = (role) => ({
    from: "env:KEY_V",
    hosts: [`tcp://${at("db", vault.postgres)}`],
    mint: {
      ...vault.mint,
      url: taps.vault.url,
      path: `database/creds/${role}`,
      postgres: { ca: vault.postgres.caFile },
    },
  });
  const api = (more = {}) => ({ from: "env:KEY_O", hosts: [at("oauth", oauth)], mint: { ...oauth.mint, ...more } });
  const everyMinter = () => ({
    PGPASSWORD: database("reader"),
    VAULT_TOKEN: {
      from: "env:KEY_V",
      hosts: [at("vault", vault)],
      mint: { ...vault.mint, url: taps.vault.url, path: "auth/token/create/agent" },
    },
    AWS: { from: "env:KEY_A", hosts: [at("s3", minio)], mint: { ...minio.mint, url: taps.sts.url } },
    API_TOKEN: api(),
    GH_TOKEN: { from: "env:KEY_G", hosts: [at("github", github)], mint: github.mint },
  });
  function policyWith(credentials, more = {}) {
    Object.assign(process.env, keys());
    const names = ["db", "vault", "s3", "oauth", "github"];
    const egress = {
      allow: Object.values(credentials).flatMap(({ hosts }) => hosts),
      pin: Object.fromEntries(names.map((name) => [`${name}.example.test`, "127.0.0.1"])),
      upstreamCa: [vault, minio, oauth, github].map(({ caFile }) => caFile),
      proxy: false,
      ...more,
    };
    return { version: 1, egress, credentials };
  }
  const runWith = (credentials, script) => {
    const policy = join(directory({ "policy.json": JSON.stringify(policyWith(credentials)) }), "policy.json");
    return startCli(["run", ...on("gvisor"), "--policy", policy, "--", "sh", "-c", script], { cwd: directory() });
  };

  const query = () => `psql -XAt -h db.example.test -p ${vault.postgres.port} -d postgres -c 'select text from notes'`;
  const callApi = () =>
    `curl -sS --fail-with-body -H "Authorization: Bearer $API_TOKEN" https://${at("oauth", oauth)}/api`;
  const vaultTokens = () => taps.vault.seen(/"client_token":"([^"]+)/);
  /** Whether each provider, asked from the host, accepts what it minted last. */
  const alive = async () => ({
    database: (await vault.roles()).length > 0,
    vault: await vault.call("secret/data/greeting", undefined, vaultTokens().at(-1)).then(Boolean, () => false),
    oauth: (await callWith(oauth.issued.at(-1), oauth, "/api")).status === 200,
    github: (await callWith(github.issued.at(-1), github, "/api/v3/repos/acme/app")).status === 200,
  });
  const all = (value) => ({ database: value, vault: value, oauth: value, github: value });

  describe.for(TIERS)("on %s", (tier) => {
    test("a run uses each minter, holds no real secret, and leaves no live token", async () => {
      // Other toolchains on PATH would appear inside, and searching them would take minutes.
      asUser({}, { PATH: `${NODE}/bin:/usr/local/bin:/usr/sbin:/usr/bin` });
      const decoy = randomUUID();
      const workspace = { path: directory({ "job.cjs": job }) };
      const box = await sandbox(tier, { ...policyWith(everyMinter()), workspace, env: { DECOY: decoy } });
      const output = async (script) => {
        const result = await box.sh(`set -e; ${script} > answer; cat answer >> answers; cat answer`);
        expect(result.exitCode, result.stderr).toBe(0);
        return result.stdout.trim();
      };
      const askVault = (path) =>
        output(`curl -sSf -H "X-Vault-Token: $VAULT_TOKEN" https://${at("vault", vault)}/v1/${path}`);

      expect(await output(query())).toBe("hello from PostgreSQL");
      expect(await askVault("secret/data/greeting")).toContain("hello from Vault");
      // This answer quotes the token that asked.
      expect(await askVault("auth/token/lookup-self")).toContain('"id":');
      const create = `curl -s -X POST -H "X-Vault-Token: $VAULT_TOKEN" https://${at("vault", vault)}/v1/auth/token/create`;
      expect(await output(create)).toContain("would outlive the run");
      expect(await output(callApi())).toBe("read");
      const repository = `https://${at("github", github)}/api/v3/repos/acme/app`;
      expect(await output(`curl -sSf -H "Authorization: token $GH_TOKEN" ${repository}`)).toBe('{"contents":"read"}');
      expect(JSON.parse(await output(`node job.cjs https://${at("s3", minio)}`))).toEqual({
        small: "small",
        stream: "streamed",
        parts: "3",
        intact: true,
        listed: ["odd name/é+%(1)*~.txt"],
        presigned: "small",
        other: "AccessDenied",
      });
      // Like SDKs for services other than S3, curl signs the body's hash without sending it.
      const signed = '--aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"';
      const object = `curl -sS --fail-with-body ${signed} https://${at("s3", minio)}/granted/by-curl`;
      expect(await output(`${object} -X PUT -d hashed; ${object}`)).toBe("hashed");
      await output("env");

      const minted = [
        vaultTokens(),
        taps.vault.seen(/"password":"([^"]+)/),
        taps.sts.seen(/<SecretAccessKey>([^<]+)/),
        taps.sts.seen(/<SessionToken>([^<]+)/),
        oauth.issued,
        github.issued,
      ];
      expect(minted.filter((kind) => kind.length === 0)).toEqual([]);
      const secrets = [decoy, ...minted.flat(), vault.key, minio.key, oauth.key, github.key.split("\n")[3]];
      // Finding the decoy, which did go in, shows that each search works.
      const { files, processes } = await contentsOf(box);
      expect(found(secrets, files)).toEqual([decoy]);
      expect(found(secrets, processes)).toEqual([decoy]);
      const during = await stateContents();
      expect(during.includes('"sealed"')).toBe(true);
      expect(found(secrets.slice(1), during)).toEqual([]);

      expect(await alive()).toEqual(all(true));
      await box.close();
      expect(await alive()).toEqual(all(false));
      expect(found(secrets, await stateContents())).toEqual([decoy]);
    });
  });

  test("in a long run, a lease is renewed and then replaced, and no request fails", async () => {
    const credentials = { PGPASSWORD: database("brief"), API_TOKEN: api({ clientId: "brief" }) };
    // Under a budget, the gateway hands the PostgreSQL login a metered stream and not a socket.
    const box = await sandbox("container", policyWith(credentials, { budget: { sent: "1MiB" } }));
    const result = await box.sh(`set -e; for turn in $(seq 8); do ${query()}; ${callApi()}; sleep 1; done`);
    expect(result).toMatchObject({ exitCode: 0, stderr: "" });
    const actions = (await box.events()).map(({ target, action }) => `${target} ${action}`);
    expect(actions).toContain("PGPASSWORD renew");
    for (const name of ["PGPASSWORD", "API_TOKEN"]) {
      expect(actions.filter((action) => action === `${name} mint`).length).toBeGreaterThan(1);
    }
    await box.close();
    expect(await vault.roles()).toEqual([]);
  });

  test("when refreshing fails, requests are refused with the cause and go nowhere", async () => {
    const box = await sandbox("container", policyWith({ API_TOKEN: api({ clientId: "brief" }) }));
    expect((await box.sh(callApi())).stdout).toBe("read");
    process.env.KEY_O = "withdrawn";
    await expect.poll(async () => (await box.sh(callApi())).stdout, { timeout: 15_000 }).toContain("invalid_client");
    oauth.requests.length = 0;
    await box.sh(callApi());
    expect(oauth.requests.map(({ url }) => url)).not.toContain("/api");
  });

  test("after a SIGKILL, the next command revokes what was minted", async () => {
    const { child, until, done } = runWith(everyMinter(), "echo ready; sleep 60");
    await until("ready");
    child.kill("SIGKILL");
    await done;
    expect(await alive()).toEqual(all(true));
    expect(await cli(["ps"])).toMatchObject({ exitCode: 0 });
    await expect.poll(alive, { timeout: 30_000 }).toEqual(all(false));
  });

  test("a minter that fails stops the run, and what was minted before it is revoked", async () => {
    const before = vaultTokens().length;
    // Last by its name too, which is the order on a server.
    const { done } = runWith({ ...everyMinter(), WRONG: api({ scopes: ["admin"] }) }, "echo ran");
    expect(await done).toMatchObject({
      exitCode: 125,
      stdout: "",
      stderr: expect.stringMatching(/WRONG.*invalid_scope/),
    });
    expect(vaultTokens()).toHaveLength(before + 1);
    expect(await alive()).toEqual(all(false));
  });
});
