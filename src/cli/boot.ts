#!/usr/bin/env node
/**
 * The command's entry. Compiling the bundle would take as long as all else that a run does, so V8 is given the bytecode
 * that the build made. Another version of Node declines that, and compiles as usual.
 */
import { readFileSync } from "node:fs";
import { Script } from "node:vm";
import bundles from "./bundles.json" with { type: "json" };

const command = process.argv.slice(2).find((word) => word !== "--");
// The commands that must start fast have bundles with nothing else in them.
const [name = "cli"] = Object.entries(bundles).find(([, commands]) => commands.includes(command ?? "")) ?? [];
const bundle = `${__dirname}/${name}.bundle`;
const packed = readFileSync(bundle);
// One file holds both, so that a rebuild can never pair one's bytecode with another's source.
const end = 4 + packed.readUInt32LE(0);
const script = new Script(packed.toString("utf8", 4, end), { filename: bundle, cachedData: packed.subarray(end) });
script.runInThisContext()(require, __dirname);
