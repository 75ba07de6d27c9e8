/** What changes for a workload whose root is an image, where a package manager may replace any file. */
import { basename } from "node:path";
import { resolveInRoot, statusOf } from "../../in-root.ts";
import { OWN_DIRECTORY } from "../../isolation/tree.ts";
import type { GuestSetup } from "../../policy/ports.ts";
import { SYSTEM_PATH } from "../../programs.ts";
import { type Image, rootOf } from "../../state/images/index.ts";

const SYSTEM_BUNDLE = "/etc/ssl/certs/ca-certificates.crt";
const lasting = (path: string) => `${OWN_DIRECTORY}/trust/${basename(path)}`;

/** The run's CA comes first in it. */
export const LASTING_BUNDLE = lasting(SYSTEM_BUNDLE);

/** apt checks that it has dropped privileges, which a root with one id cannot. dpkg's state is found through apt's. */
const APT_SETTINGS = `APT::Sandbox::User "root";
Acquire::https::CAInfo "${LASTING_BUNDLE}";
Dir::State::status "/var/lib/dpkg/status";
Dir::State::extended_states "/var/lib/apt/extended_states";
`;

/** update-ca-certificates writes the bundle anew, and then runs this. */
const RESTORE_BUNDLE = `#!/bin/sh
cat ${LASTING_BUNDLE} >>${SYSTEM_BUNDLE}
`;

export function imageEnvironment(image: Image): Record<string, string> {
  const root = rootOf(image);
  const own = image.env.flatMap((entry) => {
    const equals = entry.indexOf("=");
    return equals > 0 ? [[entry.slice(0, equals), entry.slice(equals + 1)]] : [];
  });
  const SHELL = statusOf(root + resolveInRoot(root, "/bin/bash")) ? "/bin/bash" : "/bin/sh";
  return { PATH: SYSTEM_PATH.join(":"), SHELL, ...Object.fromEntries(own) };
}

/** The gateway's set-up, with the run's CA where nothing replaces it, and where any distribution's Java finds it. */
export function trustInImage(gateway: GuestSetup, image: Image): GuestSetup {
  const { env, files } = { env: { ...gateway.env }, files: { ...gateway.files } };
  for (const [path, content] of Object.entries(gateway.files)) {
    if (path.endsWith("/java/cacerts")) {
      delete files[path];
      files[lasting(path)] = content;
      env.JAVA_TOOL_OPTIONS = `-Djavax.net.ssl.trustStore=${lasting(path)}`;
    }
    for (const name of Object.keys(env).filter((key) => path.startsWith("/etc/ssl/") && env[key] === path)) {
      files[lasting(path)] = content;
      env[name] = lasting(path);
    }
  }
  const root = rootOf(image);
  if (statusOf(root + resolveInRoot(root, "/etc/apt"))) files["/etc/apt/apt.conf.d/91cofferdam-image"] = APT_SETTINGS;
  if (SYSTEM_BUNDLE in files) files["/etc/ca-certificates/update.d/cofferdam"] = RESTORE_BUNDLE;
  return { env, files };
}
