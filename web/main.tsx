import { render } from "preact";
import { App } from "./app.tsx";
import { signIn } from "./server.ts";

// A link that is pasted into an open tab changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());

// A used link does no harm in a browser that is signed in. In any other, the first request says what to do.
await signIn().catch(() => {});
render(<App />, document.body);
