/** The code interpreter's routes. */
import type { App, Services } from "../app.ts";

export function mountInterpreter(_app: App, _services: Services): void {}
