import { Duplex } from "node:stream";
import { setImmediate as tick } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { Wire } from "../../../src/credentials/ssh/wire.ts";

function stalledPeer() {
  const unread = [];
  const socket = new Duplex({ read() {}, write: (_chunk, _encoding, done) => unread.push(done) });
  return { socket, wire: new Wire(socket).resume(), read: () => unread.shift()() };
}

test("no more is taken from the server until the workload has read what came before", async () => {
  const { wire, read } = stalledPeer();
  await wire.reserve(2_000_000);
  wire.write(Buffer.alloc(2_000_000));
  const next = vi.fn();
  wire.reserve(1).then(next);
  await tick();
  expect(next).not.toHaveBeenCalled();
  read();
  await tick();
  expect(next).toHaveBeenCalled();
});

test.each([
  [1_000_000, false],
  [9_000_000, true],
])("a peer that asks for more with %i bytes unread is dropped: %s", async (bytes, dropped) => {
  const { socket, wire } = stalledPeer();
  wire.write(Buffer.alloc(bytes));
  socket.push("request");
  await tick();
  expect(socket.destroyed).toBe(dropped);
});
