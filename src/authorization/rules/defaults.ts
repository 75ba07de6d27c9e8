/** What holds for an action that no rule covers. */
import type { Action, Ruling, SqlEffect } from "../../policy/actions.ts";
import { refMatches } from "./match.ts";

const allow = (reason: string): Ruling => ({ effect: "allow", reason });
const ask = (reason: string): Ruling => ({ effect: "ask", reason });

const SQL: Record<SqlEffect, Ruling> = {
  read: allow("reading is allowed by default"),
  session: allow("a session's own settings are allowed by default"),
  write: allow("writing rows is allowed by default"),
  create: allow("creating is allowed by default"),
  unbounded: ask("an UPDATE or DELETE with no WHERE asks by default"),
  alter: ask("altering asks by default"),
  drop: ask("dropping asks by default"),
  truncate: ask("truncating asks by default"),
  grant: ask("changing privileges asks by default"),
  opaque: ask("a statement that cannot be classified asks by default"),
};

export function defaultRuling(action: Action, protectedBranches: string[]): Ruling {
  switch (action.kind) {
    case "sql":
      return SQL[action.effect];
    case "push":
      if (action.change === "delete") return ask("deleting a ref asks by default");
      if (action.change === "force") return ask("a push that may rewrite history asks by default");
      return refMatches(protectedBranches, action.ref, "might")
        ? ask("pushing to a protected branch asks by default")
        : allow("pushing to a branch that is not protected is allowed by default");
    case "tool":
    case "mcp":
      return ask("no rule allows it");
    default:
      return { effect: "deny", reason: "no egress rule allows it" };
  }
}
