import { expect } from "vitest";
import { cli } from "../conformance/harness.ts";

export const PATIENT = { timeout: 30_000, interval: 25 };

/** Waits until that many actions are held: by a sandbox or, without one, as the command line lists them. */
export async function held(box?, count = 1) {
  let list = [];
  const look = async () => {
    list = box ? box.approvals() : JSON.parse((await cli(["approvals", "--json"])).stdout);
    return list.length;
  };
  await expect.poll(look, PATIENT).toBe(count);
  return list;
}

export const outcomes = (events) => events.filter(({ type, decision }) => type === "approval" && decision);
