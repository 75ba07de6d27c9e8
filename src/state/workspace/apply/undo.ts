/** The program that an apply's guard becomes. If it fails, the next command tries again, and says why. */
import { recoverApply } from "./recovery.ts";

await recoverApply(process.argv[2] ?? "");
