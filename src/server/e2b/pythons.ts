/** Code written for E2B expects matplotlib. A host often has it in one Python, behind a version manager's that lacks it. */
import { spawnSync } from "node:child_process";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { hostPath, isExecutable, SYSTEM_PATH } from "../../programs.ts";

/** `-I` leaves out the account's own packages, which no sandbox sees. */
const PROBE = ["-I", "-c", "import importlib.util as u; exit(not u.find_spec('matplotlib'))"];

function findPassedOver(): string[] {
  const { PATH, HOME, PYENV_ROOT, VIRTUAL_ENV } = process.env;
  const pythonIn = (directory: string) => join(directory, "python3");
  const directories = [...new Set([...hostPath(), ...SYSTEM_PATH])].filter((each) => isExecutable(pythonIn(each)));
  // Whoever starts the server in a virtual environment has chosen its Python.
  if (VIRTUAL_ENV || new Set(directories.map((each) => realpathSync(each))).size < 2) return [];
  const options = { cwd: "/", env: { PATH, HOME, PYENV_ROOT }, stdio: "ignore", timeout: 10_000 } as const;
  const chosen = directories.findIndex((each) => spawnSync(pythonIn(each), PROBE, options).status === 0);
  return directories.slice(0, Math.max(0, chosen));
}

let passedOver: string[] | undefined;

/** The directories of the Pythons that come before the first with matplotlib. The first call blocks, so make it early. */
export function pythonsPassedOver(): string[] {
  passedOver ??= findPassedOver();
  return passedOver;
}

/** Puts those last, for commands and cells alike, so that what `pip` installs can be imported. */
export function preferCharts(path: string): string {
  const rank = (directory: string) => Number(pythonsPassedOver().includes(directory));
  return path
    .split(":")
    .sort((one, other) => rank(one) - rank(other))
    .join(":");
}
