/** One connection's prepared statements and portals, and what running something comes to, given those. */
import type { Deed, Statement } from "./classify.ts";
import { nameOf, shortName } from "./messages.ts";
import { type Change, Names } from "./names.ts";
import { Problem } from "./problem.ts";

export interface Prepared {
  /** The whole text of the message that defined it. */
  text: string;
  size: number;
  /** None where the text is empty. */
  statements: Statement[];
}

export interface Portal extends Prepared {
  /** The Bind message, as Latin-1. */
  bind: string;
  /** Its statement was allowed and has begun. Further executions only fetch more of its rows. */
  begun?: boolean;
}

export interface Plan {
  deeds: Deed[];
  /** What it runs by name. */
  runs?: (Prepared | Portal)[];
  copies: number;
  /** The memory that its definitions would hold. */
  defines?: number;
  /** Notes what it defines. Call it when the message is sent. */
  propose?(): (Change | undefined)[];
}

/** A name in a text takes more memory once it is parsed. */
export const sizeOf = (text: string) => 4 * text.length;

const usesNames = ({ executes, fetches, prepares, deallocates }: Statement) =>
  (executes ?? fetches ?? prepares ?? deallocates) !== undefined;

export class Catalog {
  /** PREPARE and the protocol's Parse share one set of names. */
  readonly statements = new Names<Prepared>();
  readonly portals = new Names<Portal>();

  get size(): number {
    return this.statements.size + this.portals.size;
  }

  /** What the gate has not seen defined, such as by a function, it cannot decide on. */
  statement(name: string, batch: number): Prepared {
    const prepared = this.statements.get(name, batch);
    if (prepared) return prepared;
    const said = name ? `prepared statement "${name}" does not exist` : "unnamed prepared statement does not exist";
    throw new Problem("noStatement", "there is no such prepared statement", { said });
  }

  portal(name: string, batch: number): Portal {
    const portal = this.portals.get(name, batch);
    if (portal) return portal;
    throw new Problem("noPortal", "there is no such portal", { said: `portal "${name}" does not exist` });
  }

  plan(text: string, statements: Statement[], batch: number): Plan {
    const [only] = statements;
    if (only && statements.length === 1 && !usesNames(only))
      return { deeds: only.deeds, copies: only.copiesIn ? 1 : 0 };
    const defined = new Map<string, Prepared>();
    const runs = new Set<Prepared | Portal>();
    const steps = statements.map(({ executes, fetches, prepares, deallocates }): (() => Change) | undefined => {
      if (executes !== undefined) runs.add(defined.get(executes) ?? this.statement(nameOf(executes), batch));
      // Any other cursor was decided on when it was declared.
      const portal = fetches === undefined ? undefined : this.portals.get(fetches, batch);
      if (portal && !portal.begun) runs.add(portal);
      if (deallocates !== undefined) return () => this.#removal(deallocates);
      if (!prepares) return undefined;
      const name = shortName(nameOf(prepares.name));
      const prepared = { text, size: sizeOf(text), statements: [prepares.statement] };
      defined.set(name, prepared);
      return () => this.statements.propose(name, prepared, batch);
    });
    const inner = [...runs].flatMap((run) => run.statements);
    if (inner.some((one) => usesNames(one) || one.copiesIn)) {
      throw new Problem(
        "unsupported",
        "EXECUTE and FETCH cannot run each other, PREPARE, DEALLOCATE or COPY FROM STDIN",
      );
    }
    const deeds = new Map([...statements, ...inner].flatMap((one) => one.deeds).map((deed) => [keyOf(deed), deed]));
    return {
      deeds: [...deeds.values()],
      runs: [...runs],
      copies: statements.filter(({ copiesIn }) => copiesIn).length,
      defines: defined.size * sizeOf(text),
      propose: () => steps.map((step) => step?.()),
    };
  }

  #removal(name: string | true): Change {
    return (outcome) => {
      if (outcome !== "done") return;
      if (name === true) this.statements.forgetAll("");
      else this.statements.forget(name);
    };
  }
}

const keys = new WeakMap<Deed, string>();

/** The same for deeds that are alike. */
export function keyOf(deed: Deed): string {
  const key = keys.get(deed) ?? JSON.stringify(deed);
  keys.set(deed, key);
  return key;
}
