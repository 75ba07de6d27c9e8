import { frame } from "../../postgres-wire.ts";

const SQLSTATE = {
  unsupported: "0A000",
  protocol: "08P01",
  encoding: "22021",
  noStatement: "26000",
  noPortal: "34000",
  denied: "42501",
  syntax: "42601",
  tooLarge: "54000",
  tooDeep: "54001",
  cancelled: "57014",
} as const;

/** Why a message does not go to the server. The reason is logged, so it never quotes the workload. */
export class Problem extends Error {
  readonly code: string;
  readonly #more: { said?: string; hint?: string; position?: number };

  /** `said` replaces the reason for the workload alone. */
  constructor(
    code: keyof typeof SQLSTATE,
    reason: string,
    more: { said?: string; hint?: string; position?: number } = {},
  ) {
    super(reason);
    this.code = SQLSTATE[code];
    this.#more = more;
  }

  static noRoom(): Problem {
    const hint = "Close prepared statements, or send fewer large messages at once.";
    return new Problem("tooLarge", "this run's database connections hold too much memory at the gate", { hint });
  }

  toFrame(severity: "ERROR" | "FATAL"): Buffer {
    const { said = `cofferdam: ${this.message}`, hint, position } = this.#more;
    const fields = Object.entries({ S: severity, V: severity, C: this.code, M: said, H: hint, P: position });
    const given = fields.filter(([, value]) => value !== undefined);
    return frame("E", ...given.map(([key, value]) => `${key}${String(value).replaceAll("\0", "")}\0`), "\0");
  }
}
