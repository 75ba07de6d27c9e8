/** Our own policy. It is checked as `run` would check it, but no command of its is run and no variable looked up. */
import { dirname, resolve } from "node:path";
import { CofferdamError } from "../../../errors.ts";
import { combine } from "../../../policy/combine.ts";
import { toLayer } from "../../../policy/layer.ts";
import { PROFILES } from "../../../policy/profiles.ts";
import { policySchema } from "../../../policy/schema.ts";
import type { Policy } from "../../../policy/types.ts";
import { parsePolicyText } from "../../../policy/yaml.ts";
import { newWorkload, Unreadable, type Workload } from "../model.ts";
import { addVariable } from "../secrets.ts";
import type { Node } from "../syntax/tree.ts";
import { rebase } from "./compose/merge.ts";

/** Below these, anyone can have a name. */
const SHARED_DOMAIN =
  /^\*\.([a-z]+|(co|com|org)\.[a-z]{2}|(s3\.)?amazonaws\.com|(herokuapp|appspot|trycloudflare|googleapis)\.com|(github|ngrok)\.io|(workers|pages)\.dev|(vercel|netlify|run|ngrok-free)\.app|(cloudfront|azurewebsites)\.net)$/;
const RESERVED = /\.(test|internal|local|example|invalid)$/;

export function looksLikePolicy(document: Node): boolean {
  const keys = document.isMap ? [...document.entries.keys()] : [];
  const known = keys.filter((key) => Object.hasOwn(policySchema.shape, key));
  if (Object.hasOwn(PROFILES, document.peek("profile").scalar ?? "")) return true;
  if (document.peek("egress", "allow").isList) return known.length >= keys.length - 1;
  const telling =
    /^(isolation|preset|workspace|mounts|egress|credentials|limits|agent|env|authorization|tripwires|domains)$/;
  return (
    document.peek("version").scalar === "1" && known.length === keys.length && keys.some((key) => telling.test(key))
  );
}

function check(text: string, { at }: Node): Policy {
  try {
    const { input, locate } = parsePolicyText(text, "");
    const layer = toLayer(input, resolve(dirname(at.file)), locate);
    // With variables in it, the check would compare them with our own.
    return combine([{ ...layer, settings: { ...layer.settings, env: {} } }]);
  } catch (error) {
    if (!(error instanceof CofferdamError)) throw error;
    const [, line = "1", problem = ""] = /^(?::(\d+): )?(.*)/.exec(error.message) ?? [];
    throw new Unreadable(`not a valid policy: ${problem.replace(/".*"/, "the value")}`, {
      file: at.file,
      line: Number(line),
    });
  }
}

export function readPolicy(document: Node, text: string): Workload {
  const policy = check(text, document);
  const workload = newWorkload(document.get("agent").text || "sandbox", "cofferdam", document.at);
  workload.tier = { value: policy.isolation, at: document.get("isolation").or(document.get("profile")).at };
  workload.user = { value: policy.root ? "mapped" : "other", at: document.get("root").at };
  workload.limits = { time: policy.limits.timeout !== Infinity };

  const workspace = document.get("workspace");
  const mounts = document.get("mounts").items;
  // Writes to the workspace go to a private copy.
  for (const path of [...mounts.map((mount) => mount.peek("path").or(mount)), ...workspace.get("path").oneOrMore]) {
    const source = rebase(path.text.replace(/:.*/, ""), ".");
    if (path !== workspace.get("path") || !source.startsWith("."))
      workload.mounts.push({ source, readOnly: true, at: path.at });
  }
  for (const { text: name, at } of [workspace, ...mounts].flatMap((node) => node.peek("reveal").items)) {
    workload.credentials.push({ name: `the revealed file ${name}`, literal: false, at });
  }
  for (const [name, { text: value, at }] of document.get("env").entries) addVariable(workload, name, value, at);

  const rules = document.get("egress", "allow");
  const hosts = policy.egress.allow.map((rule) => ("host" in rule ? rule.host : ""));
  const wide = hosts.find((host) => SHARED_DOMAIN.test(host) && !RESERVED.test(host));
  const written = wide && rules.items.find((rule) => rule.peek("host").or(rule).scalar?.toLowerCase().includes(wide));
  workload.egress = {
    value: wide ? "open" : hosts.length + policy.egress.ask.length > 0 ? "restricted" : "none",
    at: (written || rules).at,
  };
  return workload;
}
