// npm runs this before it packs, when it installs from git, and after `npm ci`. It builds, and installs nothing.
import { attempt, SetupError } from "./lib/process.mjs";
import { build } from "./lib/setup.mjs";
import { missingPackages, TO_BUILD } from "./lib/system.mjs";

await attempt(() => {
  const missing = missingPackages(TO_BUILD).join(" ");
  if (!missing) return build();
  // In a clone, `npm start` comes next and offers the compiler. A package without its helper would be broken for good.
  if (process.env.npm_command === "ci")
    return console.error(`Not built yet: "npm start" installs ${missing} and builds.`);
  throw new SetupError(`building the helper needs a C compiler\n  Install it: sudo apt-get install ${missing}`);
});
