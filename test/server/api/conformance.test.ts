/** The files of the conformance suite that tell most about a server. vitest.config.mjs beside this runs them all. */
import { describe } from "vitest";
import { TIERS } from "../../conformance/harness.ts";
import "./conformance.ts";

TIERS.splice(0, TIERS.length, "container");

describe("library", () => import("../../conformance/library.test.ts"));
describe("approvals", () => import("../../conformance/approvals.test.ts"));
