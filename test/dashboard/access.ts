/** Who is let in. It shares the server and the browser of page.test.ts. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { cli } from "../conformance/harness.ts";
import { eventually } from "./support.ts";

export function describeAccess(ui) {
  async function send(path, headers = {}, body = undefined) {
    const method = body === undefined ? "GET" : "POST";
    const [response] = await once(request(ui.origin + path, { method, headers }).end(body), "response");
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  }
  const redeem = (link) => send("/session", { origin: ui.origin }, JSON.stringify({ code: link.split("=")[1] }));

  describe("access", () => {
    test("a code works once, and leaves nothing in the address or in a cookie", async () => {
      const { links } = ui;
      const [link, before] = [links.at(-1), links.length];
      const page = await ui.open(link);
      await page.getByRole("link", { name: "Approvals" }).waitFor();
      expect(page.url()).not.toContain("code");
      expect(await ui.context.cookies()).toEqual([]);
      await eventually(() => links.length).toBe(before + 1);

      const other = await ui.browser.newPage();
      onTestFinished(() => other.close());
      await other.goto(link);
      await other.getByText("Not signed in").waitFor();
      const paste = async (from) => {
        await other.getByLabel("Code").fill(` ${from.split("=")[1]} `);
        await other.keyboard.press("Enter");
      };
      await paste(link);
      await other.getByText("has been used").waitFor();
      await paste(links.at(-1));
      await other.getByRole("link", { name: "Approvals" }).waitFor();
      await eventually(() => links.length).toBe(before + 2);
    });

    test("a request needs the token, our Host and our Origin", async () => {
      const link = ui.links.at(-1);
      const own = { authorization: `Bearer ${JSON.parse((await redeem(link)).body).token}`, origin: ui.origin };
      const { port } = new URL(ui.origin);
      const kill = async (headers, body = '{"target":{"all":true}}') => (await send("/api/kill", headers, body)).status;
      expect(await kill(own), "the control").toBe(200);
      expect(await kill({ ...own, host: `localhost:${port}`, origin: `http://localhost:${port}` })).toBe(200);
      expect(await redeem(link)).toMatchObject({ status: 401 });
      expect(await send("/api/runs")).toMatchObject({ status: 401 });
      expect(await kill({ origin: ui.origin })).toBe(401);
      expect(await kill({ ...own, authorization: `Bearer ${link.split("=")[1]}` })).toBe(401);
      expect(await kill({ authorization: own.authorization })).toBe(403);
      for (const origin of ["http://127.0.0.1:1", "null", `${ui.origin}.example.test`]) {
        expect(await kill({ ...own, origin }), origin).toBe(403);
      }
      const host = `rebound.example.test:${port}`;
      expect(await kill({ ...own, host, origin: `http://${host}` })).toBe(403);
      expect(await send("/", { host })).toMatchObject({ status: 403 });
      expect(await send("/app.js", { "sec-fetch-site": "same-site" })).toMatchObject({ status: 403 });
      for (const body of ["{", "{}", '{"target":{}}']) expect(await kill(own, body), body).toBe(400);

      const listening = `:${Number(port).toString(16).toUpperCase().padStart(4, "0")} 00000000:0000 0A`;
      expect(readFileSync("/proc/net/tcp", "utf8")).toContain(`0100007F${listening}`);
    });

    test("a page on another port of this loopback can neither frame it nor find its token", async () => {
      const neighbour = createServer(({ url }, response) => {
        const frames = `<iframe src="/inner"></iframe><iframe src="${ui.origin}/"></iframe>`;
        response.setHeader("content-type", "text/html").end(url === "/" ? frames : "inner");
      });
      await once(neighbour.listen(0, "127.0.0.1"), "listening");
      onTestFinished(() => void neighbour.close());
      const page = await ui.context.newPage();
      const address = `http://127.0.0.1:${neighbour.address().port}/`;
      await page.goto(address);
      const [, ...frames] = page.frames().map((frame) => frame.url());
      expect(frames).toEqual([`${address}inner`, expect.not.stringContaining(ui.origin)]);
      expect(await page.evaluate(() => [localStorage.length, document.cookie])).toEqual([0, ""]);
      const policy = (await send("/")).headers["content-security-policy"];
      for (const rule of [
        "default-src 'none'",
        "frame-ancestors 'none'",
        "script-src 'self';",
        "trusted-types 'none'",
      ]) {
        expect(policy).toContain(rule);
      }
    });

    test("a port that is taken, or is none, is refused with the fix", async () => {
      const [taken, none] = await Promise.all(
        [new URL(ui.origin).port, "80a"].map((port) => cli(["ui", "--port", port])),
      );
      expect(taken).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("Give another --port") });
      expect(none).toMatchObject({ exitCode: 125, stderr: expect.stringContaining("80a is no port") });
    });
  });
}
