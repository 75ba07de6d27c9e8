import { useState } from "preact/hooks";
import { Empty, Problem } from "./parts.tsx";
import { signIn, useAction } from "./server.ts";

export function SignIn() {
  const [code, setCode] = useState("");
  const { error, busy, run } = useAction<void>();
  const submit = (event: Event) => {
    event.preventDefault();
    run(() => signIn(code.trim()).then(() => location.reload()));
  };
  return (
    <main class="alone">
      <img src="/icon.svg" alt="" width="48" height="48" />
      <Empty title="Not signed in">
        Paste the code that <code>cofferdam ui</code> printed last. Each code works once.
      </Empty>
      <form class="buttons" onSubmit={submit}>
        <input aria-label="Code" autoComplete="off" size={36} onInput={(event) => setCode(event.currentTarget.value)} />
        <button type="submit" class="primary" aria-disabled={busy}>
          Sign in
        </button>
      </form>
      <Problem error={error} />
    </main>
  );
}
