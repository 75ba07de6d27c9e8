/** E2B's control plane and in-sandbox API. */
import type { App, Services } from "../app.ts";

export function mountE2b(_app: App, _services: Services): void {}
