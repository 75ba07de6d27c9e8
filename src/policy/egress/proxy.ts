import { CofferdamError } from "../../errors.ts";

/** A proxy's address as curl reads it: without a scheme, it is plain HTTP. */
export function parseProxyUrl(text: string, source = "the proxy's url"): URL {
  const url = URL.parse(text.includes("://") ? text : `http://${text}`);
  if (url?.protocol === "http:" || url?.protocol === "https:") return url;
  // The text may hold a password, so it is not shown.
  throw new CofferdamError("policy", `${source} is no http:// or https:// URL`, {
    fix: "Give one such as http://proxy.example.test:3128, or set egress.proxy to false",
  });
}
