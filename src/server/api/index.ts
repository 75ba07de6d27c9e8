/** Cofferdam's own API. */
import type { App, Services } from "../app.ts";

export function mountApi(_app: App, _services: Services): void {}
