import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { directoryWith } from "../support/servers/program.ts";
import { startGateway, upstream } from "./gateway.ts";

const token = "made-up-registry-token";

beforeEach(() => vi.stubEnv("HOME", directoryWith()));
afterEach(() => vi.unstubAllEnvs());

/** An npm registry at a bare address, as the user's own settings name it, with a token. */
async function registry(rule = {}, more = () => ({})) {
  const api = await upstream();
  const npmrc = `//127.0.0.1:${api.port}/:_authToken=${token}\n`;
  const userconfig = `${directoryWith({ npmrc })}/npmrc`;
  for (const name of ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"]) vi.stubEnv(name, userconfig);
  const inside = `at-127-0-0-1.cofferdam.internal:${api.port}`;
  const preset = { registry: "npm", url: `https://127.0.0.1:${api.port}/`, ...rule };
  const { allow = [], deny } = more(inside);
  const protect = vi.fn();
  const egress = { upstreamCa: [api.caFile], proxy: false, allow: [preset, ...allow], deny };
  return {
    api,
    protect,
    userconfig,
    url: `https://${inside}`,
    box: await startGateway(egress, { credentials: { protect } }),
  };
}

test("a download gets the token, and is logged with its package and version", async () => {
  const { api, box, url, protect, userconfig } = await registry();
  expect(box.gateway.setup.env.npm_config_registry).toBe(`${url}/`);
  expect(box.gateway.hostPaths).toContain(userconfig);
  expect((await box.request(`${url}/left/-/left-1.2.3.tgz`)).text).toBe("ok");
  expect(api.requests[0].headers.authorization).toBe(`Bearer ${token}`);
  expect(protect).toHaveBeenCalledWith({ host: new URL(url).hostname, port: api.port }, token);
  expect(box.egress()).toMatchObject([{ decision: "allow", registry: "npm", package: "left", version: "1.2.3" }]);
});

test("publishing, plain HTTP and what a deny rule covers are refused", async () => {
  const { api, box, url } = await registry({}, (inside) => ({ deny: [`${inside}/right`] }));
  expect((await box.request(`${url}/left`, { method: "PUT", body: "{}" })).json().reason).toContain("read-only");
  expect((await box.request(`${url.replace("https", "http")}/left`)).status).toBe(403);
  expect((await box.request(`${url}/right`)).json().reason).toContain("denied by the rule");
  expect(api.connections()).toBe(0);
});

test("a rule for the host does not bring back a denied package", async () => {
  const { box, url } = await registry({ deny: ["left"] }, (inside) => ({ allow: [inside] }));
  expect((await box.request(`${url}/left`)).status).toBe(403);
  expect((await box.request(`${url}/right`)).status).toBe(200);
});

test("a tcp:// rule cannot undo a preset", async () => {
  const starting = registry({}, (inside) => ({ allow: [`tcp://${inside}`] }));
  await expect(starting).rejects.toThrow("would let requests get around registry:npm");
});

test("a preset cannot be added to a live run, whose package manager would not know of it", async () => {
  const { gateway } = await startGateway({});
  await expect(gateway.allow("registry:npm")).rejects.toThrow("Start a run with --allow registry:npm");
});
