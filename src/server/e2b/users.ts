/** A sandbox has one account. A call that names another is refused, and never run under the wrong one. */
import { USER } from "../../isolation/index.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { ServerError } from "../errors.ts";

/** E2B's name for the ordinary account, and ours. */
const ORDINARY = ["user", USER];

export function requireUser(box: Sandbox, name: string | undefined): void {
  if (!name) return;
  const { isRoot } = box.direct;
  if (isRoot ? name === "root" : ORDINARY.includes(name)) return;
  const fix = isRoot
    ? 'Everything in it runs as "root". Leave the user out, or take a template without root: true.'
    : 'Everything in it runs as "user". For root, take a template with an image and root: true.';
  throw new ServerError(400, `this sandbox cannot act as the user ${JSON.stringify(name.slice(0, 64))}\n  ${fix}`);
}

/** The package names the user as in HTTP's Basic scheme, with no password. */
export function userIn(authorization: string | undefined): string | undefined {
  const encoded = /^Basic +(\S+)$/i.exec(authorization ?? "")?.[1];
  return (
    encoded &&
    Buffer.from(encoded, "base64")
      .toString()
      .replace(/:[^:]*$/, "")
  );
}
