import { isIP } from "node:net";
import { CofferdamError } from "../../errors.ts";
import type { Answer, GuestSetup, HttpRequest, Refusal } from "../../policy/ports.ts";
import type { Subject } from "./types.ts";

/** What one ecosystem's file provides. */
export interface Preset {
  /** Reads the user's settings. `url` is the rule's own address, which takes the place of the main one there. */
  resolve(url: string | undefined): Promise<Resolved>;
  /** The spelling in which the ecosystem compares names, where a package has several. */
  normalise?(name: string): string;
  /** Whether a pattern also covers the names below it, after a slash. */
  nested?: boolean;
}

export interface Resolved {
  sources: Source[];
  setup: GuestSetup;
  hostPaths: string[];
}

/** A tree of URLs that serves packages. */
export interface Source {
  url: URL;
  /** Headers that carry the user's token. */
  credentials?: Record<string, string>;
  ca?: string[];
  /** What the decoded path below `url` is about, or undefined where it is none of the registry's downloads. */
  locate(path: string): Subject | (Subject & (Refusal | Answer)) | undefined;
  /** Whether the registry should see its real name as `Host`, and so put that in the links that it returns. */
  realHost?(request: HttpRequest): boolean;
}

/** A registry's address from `origin`, a setting. Its path ends in a slash. */
export function registryUrl(text: string, origin: string): URL {
  const url = URL.parse(text.trim());
  if (!url || !/^https?:$/.test(url.protocol) || /[\s?#]/.test(text.trim())) {
    // The value is not quoted, since it may hold a password.
    throw new CofferdamError(
      "egress",
      `${origin} is not an http or https URL alone, without quotes, comment or query`,
      {
        fix: "Correct that setting, or give the registry rule a `url`.",
      },
    );
  }
  if (!url.pathname.endsWith("/")) url.pathname += "/";
  return url;
}

export function bareHost(url: URL): string {
  return url.hostname.replace(/^\[|\]$|\.$/g, "");
}

/**
 * The address as the sandbox knows it, without any password. Loopback is the sandbox's own and a bare address is
 * refused there, so those get a made-up name.
 */
export function guestUrl(url: URL): URL {
  const guest = new URL(url.pathname, url.origin);
  const host = bareHost(url);
  const madeUp = isIP(host) !== 0 || /(^|\.)localhost$/.test(host);
  guest.hostname = madeUp ? `at-${host.replace(/[.:]/g, "-").replace(/-$/, "-0")}.cofferdam.internal` : host;
  return guest;
}

export function hasMadeUpName(url: URL): boolean {
  return guestUrl(url).hostname !== bareHost(url);
}
