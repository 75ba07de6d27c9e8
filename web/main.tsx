import { render } from "preact";
import { App } from "./app.tsx";
import { signIn } from "./server.ts";

// A link that is pasted into an open tab changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#code=") && location.reload());

const code = /^#code=(.*)/.exec(location.hash)?.[1];
if (code !== undefined) {
  history.replaceState(null, "", "/");
  // A used link does no harm in a browser that is signed in. In any other, the page asks for a code.
  await signIn(code).catch(() => {});
}
render(<App />, document.body);
