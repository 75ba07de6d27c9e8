/**
 * Two settings change how the server splits a text into tokens, and any function can change them. They matter only to a
 * text with a backslash or with more than ASCII, so only such a text has to wait until they are known.
 */
import { frame, int32 } from "../../postgres-wire.ts";
import { Problem } from "./problem.ts";

export const LEXICAL_SETTINGS = ["standard_conforming_strings", "client_encoding"];

export const dependsOnSettings = (text: string) => /[\\\x80-\uffff]/.test(text);

/** It throws a `Problem` unless the server would read the text as the gate's parser does. */
export function requireSameReading(text: string, settings: Map<string, string>): void {
  if (settings.get("standard_conforming_strings") !== "on" && text.includes("\\")) {
    throw new Problem("unsupported", "a backslash cannot be read while standard_conforming_strings is off", {
      hint: "SET standard_conforming_strings = on",
    });
  }
  if (!["UTF8", "SQL_ASCII"].includes(settings.get("client_encoding") ?? "") && /[\x80-\uffff]/.test(text)) {
    throw new Problem("unsupported", "only ASCII can be read in this client_encoding", {
      hint: "SET client_encoding = 'UTF8'",
    });
  }
}

/** The messages that ask for a setting in the middle of a batch, where the server reports none. SHOW takes no snapshot. */
export function askFor(setting: string, name: string): [type: string, bytes: Buffer][] {
  const bodies: [string, ...(string | Buffer)[]][] = [
    ["P", `${name}\0SHOW ${setting}\0\0\0`],
    ["B", `${name}\0${name}\0`, Buffer.alloc(6)],
    ["E", `${name}\0`, int32(0)],
    ["C", `P${name}\0`],
    ["C", `S${name}\0`],
  ];
  return bodies.map(([type, ...parts]) => [type, frame(type, ...parts)]);
}
