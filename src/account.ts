import { userInfo } from "node:os";

/** Who is at this process, for the log. Under sudo, the person is not the account. */
export function describeAccount(): string {
  const { SUDO_USER } = process.env;
  const account = (name: string) => (SUDO_USER ? `${SUDO_USER} as ${name}` : name);
  try {
    return account(userInfo().username);
  } catch {
    // A container's user often has no name.
    return account(`uid ${process.getuid?.()}`);
  }
}
