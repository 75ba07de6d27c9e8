// Installs the system packages that the tests need, and nothing else, so that CI can do so beside its other downloads.
import { attempt } from "./lib/process.mjs";
import { prepareSystem, TO_TEST } from "./lib/system.mjs";

await attempt(() => prepareSystem(TO_TEST));
