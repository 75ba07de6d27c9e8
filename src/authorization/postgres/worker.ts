/** The program of the thread that reads long statements. It is built as a file of its own. */
import { parentPort } from "node:worker_threads";
import { loadParser, parse } from "./parse.ts";

await loadParser();
parentPort?.on("message", (text: string) => parentPort?.postMessage(parse(text)));
