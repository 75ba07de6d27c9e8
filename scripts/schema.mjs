// `npm run schema`: writes policy.schema.json from src/policy/schema.ts.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { ROOT } from "./lib/process.mjs";

const entryPoints = [join(ROOT, "src/policy/json-schema.ts")];
const [bundle] = buildSync({ entryPoints, bundle: true, platform: "node", format: "esm", write: false }).outputFiles;
const { policyJsonSchema } = await import(`data:text/javascript,${encodeURIComponent(bundle.text)}`);
writeFileSync(join(ROOT, "policy.schema.json"), policyJsonSchema());
