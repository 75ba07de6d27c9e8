/** Talks to the dashboard's server, and keeps what it said in components. */
import { useCallback, useEffect, useState } from "preact/hooks";

const POLL_MS = 1000;
const TOKEN = "cofferdam-token";

export class Refusal extends Error {
  /** 0 when the server cannot be reached. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

async function send(path: string, init: RequestInit): Promise<Response> {
  const headers = { ...init.headers, authorization: `Bearer ${localStorage.getItem(TOKEN)}` };
  const response = await fetch(path, { ...init, headers, credentials: "omit" }).catch(() => {
    throw new Refusal(0, 'The dashboard\'s server does not answer. Is "cofferdam ui" still running?');
  });
  if (response.status >= 400) throw new Refusal(response.status, (await response.json()).error);
  return response;
}

export const get = async <T>(path: string): Promise<T> => (await send(`/api${path}`, {})).json();
export const post = async <T>(path: string, body: object = {}): Promise<T> =>
  (await send(`/api${path}`, { method: "POST", body: JSON.stringify(body) })).json();

/** Trades a code for the token. */
export async function signIn(code: string): Promise<void> {
  const response = await send("/session", { method: "POST", body: JSON.stringify({ code }) });
  localStorage.setItem(TOKEN, (await response.json()).token);
}

export const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));

export interface Loaded<T> {
  value?: T;
  error?: Error;
}

/** What was loaded for other `keys` is never given, so that nothing is shown under the wrong heading. */
export function useLoad<T>(load: () => Promise<T>, keys: unknown[]): Loaded<T> & { reload(): void } {
  const [turn, setTurn] = useState(0);
  const [state, setState] = useState<Loaded<T> & { key?: string }>({});
  const key = JSON.stringify([turn, keys]);
  useEffect(() => {
    let isWanted = true;
    load().then(
      (value) => isWanted && setState({ key, value }),
      (error) => isWanted && setState({ key, error }),
    );
    return () => {
      isWanted = false;
    };
  }, [key]);
  return { ...(state.key === key ? state : {}), reload: useCallback(() => setTurn((last) => last + 1), []) };
}

/** Asks again and again. An answer that has not changed is not sent again. */
export function usePoll<T>(path: string): Loaded<T> {
  const [state, setState] = useState<Loaded<T>>({});
  useEffect(() => {
    let isWanted = true;
    void (async () => {
      for (let tag = ""; isWanted; await pause()) {
        try {
          const response = await send(`/api${path}`, { headers: tag ? { "if-none-match": tag } : {} });
          if (response.status !== 304) setState({ value: await response.json() });
          tag = response.headers.get("etag") ?? "";
        } catch (error) {
          tag = "";
          setState(({ value }) => ({ value, error: error as Error }));
        }
      }
    })();
    return () => {
      isWanted = false;
    };
  }, [path]);
  return state;
}

/** Something that a person sets off, with its outcome. */
export function useAction<T>(): Loaded<T> & { busy?: boolean; run(action: () => Promise<T>): void } {
  const [state, setState] = useState<Loaded<T> & { busy?: boolean }>({});
  const run = (action: () => Promise<T>) => {
    if (state.busy) return;
    setState({ busy: true });
    action().then(
      (value) => setState({ value }),
      (error) => setState({ error }),
    );
  };
  return { ...state, run };
}
