/** Reading the user's own package-manager settings. Nothing here looks at the current directory. */
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { unescape as decodeComponent } from "node:querystring";
import { CofferdamError, errnoOf, messageOf } from "../../errors.ts";
import { bareHost } from "./preset.ts";

/** A settings file's text with Unix line ends, or undefined where there is none for this user. */
export function readSettings(path: string): string | undefined {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)).replace(/\r\n?/g, "\n");
  } catch (error) {
    if (errnoOf(error) === "ENOENT" || errnoOf(error) === "ENOTDIR") return undefined;
    throw new CofferdamError("egress", `cannot read ${path}: ${messageOf(error)}`, {
      fix: "Make it a UTF-8 file that you can read.",
      cause: error,
    });
  }
}

/** A path that a setting names. A relative one would lie in the workspace, so it counts as unset. */
export function ownPath(path: string | undefined): string | undefined {
  if (path?.startsWith("~/")) return join(homedir(), path.slice(2));
  return path && isAbsolute(path) ? path : undefined;
}

export function configHome(): string {
  return ownPath(process.env.XDG_CONFIG_HOME) ?? join(homedir(), ".config");
}

export function certificatesAt(path: string | undefined): string[] {
  const file = ownPath(path);
  const text = file && readSettings(file);
  return text ? [text] : [];
}

export function basic(user: string, password: string): Record<string, string> {
  return { authorization: `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}` };
}

export function urlCredentials(url: URL): Record<string, string> | undefined {
  return url.username || url.password ? basic(decodeComponent(url.username), decodeComponent(url.password)) : undefined;
}

export interface Login {
  machine: string;
  login: string;
  password: string;
}

/** The entries of a netrc file. Its `default` entry is left out: that password was not meant for any one registry. */
export function parseNetrc(text: string): Login[] {
  const body = text.replace(/^[ \t]*#.*$/gm, "").replace(/^[ \t]*macdef\b.*(\n.+)*/gm, "");
  const words = (body.match(/"(?:\\.|[^"\\])*"|\S+/g) ?? []).map((word) =>
    /^".*"$/.test(word) ? word.slice(1, -1).replace(/\\(.)/g, "$1") : word,
  );
  const logins: Login[] = [];
  let entry: Login | undefined;
  for (let index = 0; index < words.length; index++) {
    const word = words[index];
    if (word === "default") entry = undefined;
    else if (word === "machine") {
      entry = { machine: words[++index] ?? "", login: "", password: "" };
      logins.push(entry);
    } else if (word === "login" || word === "password") {
      const value = words[++index] ?? "";
      if (entry) entry[word] = value;
    }
  }
  return logins;
}

export function netrcPath(): string {
  return ownPath(process.env.NETRC) ?? join(homedir(), ".netrc");
}

export function netrcCredentials(url: URL): Record<string, string> | undefined {
  const logins = parseNetrc(readSettings(netrcPath()) ?? "");
  const entry = logins.find(({ machine }) => [url.host, bareHost(url)].includes(machine.toLowerCase()));
  return entry && basic(entry.login, entry.password);
}
