import dns from "node:dns";
import { readFileSync } from "node:fs";
import { afterAll, describe, expect, test, vi } from "vitest";
import { startLoginProvider } from "../support/login-provider.ts";
import { startSshd } from "../support/sshd.ts";
import { PRINT_EVERYTHING, textBelow } from "../support/text-below.ts";
import { directory, STATE, sandbox, TIERS } from "./harness.ts";

const [provider, sshd] = [await startLoginProvider({ lifetime: 3 }), await startSshd()];
afterAll(() => Promise.all([provider.close(), sshd.close()]));

// The refresh is the host's own request, so the host too must know the provider by its name.
const { lookup } = dns;
vi.spyOn(dns, "lookup").mockImplementation((name, ...rest) =>
  lookup(name === provider.host ? "127.0.0.1" : name, ...rest),
);
vi.stubEnv("https_proxy", "");

describe.each(TIERS)("on %s", (tier) => {
  test("a login outlasts its access token, and neither token enters", async () => {
    const file = `${directory({ "login.json": JSON.stringify(await provider.logIn()) })}/login.json`;
    const stored = () => JSON.parse(readFileSync(file, "utf8"));
    const box = await sandbox(tier, {
      egress: provider.egress,
      credentials: {
        LOGIN: {
          from: `file:${file}`,
          hosts: [provider.authority],
          login: {
            ...provider.settings,
            tokenUrl: `${provider.url}/token`,
            format: "oauth",
            path: "~/.tool/login.json",
          },
        },
      },
    });
    const field = (name) =>
      `$(python3 -c 'import json, sys; print(json.load(sys.stdin)["${name}"])' < ~/.tool/login.json)`;
    const whoAmI = async () =>
      (await box.sh(`curl -sS -H "Authorization: Bearer ${field("access_token")}" ${provider.url}/me`)).stdout;
    expect(await whoAmI()).toBe('{"sub":"user-1"}');
    const first = stored();
    await expect.poll(() => provider.accepts(first.access_token), { timeout: 10_000 }).toBe(false);
    expect(await whoAmI()).toBe('{"sub":"user-1"}');
    expect(stored().refresh_token).not.toBe(first.refresh_token);

    const refresh = (token) =>
      box.sh(
        `curl -sS -d grant_type=refresh_token -d client_id=cli --data-urlencode refresh_token@- ${provider.url}/token`,
        { input: token },
      );
    const placeholder = (await box.sh('printf %s "$LOGIN"')).stdout;
    expect(
      JSON.parse((await refresh((await box.sh(`printf %s "${field("refresh_token")}"`)).stdout)).stdout),
    ).toMatchObject({ access_token: placeholder });
    expect(await whoAmI()).toBe('{"sub":"user-1"}');
    expect(JSON.parse((await refresh((await provider.logIn()).refresh_token)).stdout).error).toBe("invalid_grant");

    const seen = (await box.sh(PRINT_EVERYTHING)).stdout;
    expect(seen).toContain("refresh_token");
    const everywhere = seen + textBelow(STATE);
    for (const token of provider.issued) expect(everywhere).not.toContain(token);
  });

  test("git works over SSH with no key inside, and only toward the bound host", async () => {
    const other = `other.example.test:${sshd.port}`;
    const box = await sandbox(tier, {
      egress: {
        allow: [sshd.rule, `tcp://${other}`],
        pin: { [sshd.host]: "127.0.0.1", "other.example.test": "127.0.0.1" },
        proxy: false,
        budget: { sent: "5MB" },
      },
      credentials: { GIT_KEY: sshd.credential() },
    });
    const pushed =
      await box.sh(`set -e; git clone -q ${sshd.url()} app; cd app; head -c 3000000 /dev/urandom > new; git add new
      git -c user.name=Test -c user.email=test@example.test commit -qm New; git push -q origin HEAD:${tier}; git rev-parse HEAD`);
    expect(pushed).toMatchObject({ exitCode: 0, stderr: "" });
    expect(pushed.stdout.trim()).toBe(await sshd.git("-C", "acme/app.git", "rev-parse", tier));

    // The same server under a name that is merely allowed: the bytes are relayed, and there is no key to log in with.
    const relayed = await box.sh(
      `GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' git ls-remote ssh://git@${other}/~/acme/app.git`,
    );
    expect(relayed.stderr).toContain("Permission denied (publickey)");
    const shell = await box.sh(`ssh -p ${sshd.port} git@${sshd.host} id`);
    expect(shell).toMatchObject({ exitCode: 255, stderr: expect.stringContaining("runs only git's own commands") });

    const overBudget = await box.sh(`cd app; head -c 3000000 /dev/urandom > new
      git -c user.name=Test -c user.email=test@example.test commit -qam More; git push -q origin HEAD:${tier}`);
    expect(overBudget.exitCode).not.toBe(0);
    expect(await sshd.git("-C", "acme/app.git", "rev-parse", tier)).toBe(pushed.stdout.trim());

    const seen = (await box.sh(PRINT_EVERYTHING)).stdout;
    expect(seen).toContain("ssh-ed25519");
    // A decoy key is there. This line of the real one holds its secret half.
    expect(seen + textBelow(STATE)).not.toContain(readFileSync(sshd.key, "utf8").split("\n")[4]);
    expect(seen).not.toContain("SSH_AUTH_SOCK");
  });
});
