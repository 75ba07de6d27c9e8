import { expect, test } from "vitest";
import { diagnose } from "../../src/isolation/diagnose.ts";
import { chooseFlags, needsPreload } from "../../src/isolation/runsc.ts";

const DENIED = "user namespace: create: Operation not permitted";

test.each([
  [DENIED, { "kernel.unprivileged_userns_clone": "0" }, false, /sysctl -w kernel\.unprivileged_userns_clone=1/],
  [
    "user namespace: make mounts private: Permission denied",
    { "kernel.apparmor_restrict_unprivileged_userns": "1" },
    false,
    /AppArmor[\s\S]*cofferdam-helper.*userns,/,
  ],
  [DENIED, {}, true, /container[\s\S]*seccomp=unconfined/],
  ["mount proc: Operation not permitted", {}, true, /systempaths=unconfined/],
  ["network: set ipv4/icmp_ratemask: Read-only file system", {}, true, /systempaths=unconfined/],
  ["mount overlay for /w: No space left on device", {}, false, /Free some space/],
  [DENIED, {}, false, /RestrictNamespaces/],
  [
    "user namespace: create: No space left on device",
    { "user.max_net_namespaces": "0" },
    false,
    /sysctl -w user\.max_net_namespaces/,
  ],
  ["mount overlay for /w: Invalid argument", {}, false, /COFFERDAM_HOME/],
  ["network: create a veth pair: Operation not supported", {}, false, /modprobe/],
])("%s, with %j", (text, settings, inContainer, fix) => {
  const { message } = diagnose(text, { sysctl: (name) => settings[name], inContainer });
  expect(message.split("\n")[0]).toBe(text);
  expect(message).toMatch(fix);
});

test("runsc is given only flags that it knows, and systrap only where no seccomp listener of ours is in the way", () => {
  const help = (...flags) => flags.map((flag) => `  -${flag}\n    \ttext`).join("\n");
  const old = help("platform string ptrace, kvm", "network value", "network-extra");
  const current = help("platform string systrap (default), ptrace", "network value", "directfs", "host-settings value");
  expect(chooseFlags(old, false)).toEqual(["--platform=ptrace", "--network=sandbox"]);
  expect(chooseFlags(current, false)).toEqual(["--platform=systrap", "--network=sandbox", "--directfs=false"]);
  expect(chooseFlags(current, true)[0]).toBe("--platform=ptrace");
  expect([old, current].map(needsPreload)).toEqual([true, false]);
});
