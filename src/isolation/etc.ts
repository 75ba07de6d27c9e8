/** The sandbox's /etc: made up, but for the host's entries that programs need and that hold no secret. */
import { existsSync, readdirSync } from "node:fs";
import { readInRoot } from "../in-root.ts";
import type { View } from "./backend.ts";
import { WORKLOAD_ID } from "./ids.ts";

type Home = View["home"];

export const USER = "agent";
export const HOSTNAME = "cofferdam";
/** native/launch/launch.h has the same address. */
const RESOLVER = "198.18.0.1";

const WHOLE = new RegExp(
  `^(${[
    "alternatives|ld\\.so\\.(cache|conf|conf\\.d)|localtime|timezone|os-release|debian_version|lsb-release",
    "services|protocols|rpc|mime\\.types|magic|terminfo|inputrc|locale\\.alias|shells|fonts|manpath\\.config|groff",
    "python3[.\\d]*|perl|vim|vimrc|nanorc|crypto-policies|java|dpkg|matplotlibrc",
  ].join("|")})$`,
);
/** Beside these lie files that do hold secrets, such as Maven's settings.xml and Java's jmxremote.password. */
const PARTS = ["maven/m2.conf", "maven/logging", "ssl/openssl.cnf"];

/** Paths of the host to show. */
export function hostEntries(): string[] {
  const names = readdirSync("/etc");
  const java = names
    .filter((name) => /^java-\d+-openjdk$/.test(name))
    .flatMap((name) => readdirSync(`/etc/${name}`).map((entry) => `${name}/${entry}`))
    .filter((path) => !path.endsWith("/management"));
  return [...names.filter((name) => WHOLE.test(name)), ...java, ...PARTS]
    .map((path) => `/etc/${path}`)
    .filter((path) => existsSync(path));
}

const NETWORK = {
  "/etc/hostname": `${HOSTNAME}\n`,
  "/etc/hosts": `127.0.0.1 localhost ${HOSTNAME}\n::1 ip6-localhost ip6-loopback\n`,
  "/etc/resolv.conf": `nameserver ${RESOLVER}\n`,
};
const ROOT = { user: "root:x:0:0::/root:/bin/sh\n", group: "root:x:0:\n" };
const group = ({ user = USER }: Home) => `${user}:x:${WORKLOAD_ID}:\n`;

const account = ({ path: home, user = USER }: Home, shell: string) =>
  `${user}:x:${WORKLOAD_ID}:${WORKLOAD_ID}::${/[:\n]/.test(home) ? "/" : home}:${shell}\n`;

/** An image keeps its own /etc, but for the network's files and the workload's account, which goes first so that it wins. */
export function imageFiles(tree: string, home: Home, isRoot: boolean) {
  const tables = {
    "/etc/passwd": [ROOT.user, account(home, "/bin/sh")],
    "/etc/group": [ROOT.group, group(home)],
  } as const;
  const accounts: Record<string, Buffer> = {};
  for (const [path, [root, own]] of Object.entries(tables)) {
    const table = readInRoot(tree, path);
    if (!isRoot || !table) accounts[path] = Buffer.concat([Buffer.from(isRoot ? "" : own), table ?? Buffer.from(root)]);
  }
  return { accounts, network: NETWORK };
}

export function madeUpFiles(home: Home): Record<string, string> {
  return {
    "/etc/passwd": `${ROOT.user}${account(home, "/bin/bash")}nobody:x:65534:65534::/:/bin/false\n`,
    "/etc/group": `${ROOT.group}${group(home)}nogroup:x:65534:\n`,
    ...NETWORK,
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n",
    // Debian's own would reset PATH, and so lose the toolchains in every login shell.
    "/etc/profile": "# Login shells keep the sandbox's environment.\n",
    "/etc/bash.bashrc": `[ -n "$PS1" ] && PS1='\\u@\\h:\\w\\$ '\n`,
  };
}
