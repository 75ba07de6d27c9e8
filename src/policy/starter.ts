/** Picks a profile from three answers, and writes the first policy of a project. */
import { stringify } from "yaml";
import { PROFILES } from "./profiles.ts";
import type { RegistryName } from "./registries.ts";
import type { PresetName, ProfileName } from "./types.ts";

export const JOBS = {
  code: "edits, builds and tests this project",
  data: "reads and analyses files, and installs nothing",
  evaluation: "is under adversarial evaluation, and may try to get out",
} as const;

export const AUTHORS = {
  model: "a model",
  me: "you or your team, and it has been reviewed",
  others: "other people, such as customers or outside contributors",
} as const;

export interface Answers {
  job: keyof typeof JOBS;
  author: keyof typeof AUTHORS;
  /** Whether it installs packages or binaries that nobody has vetted. */
  unvetted: boolean;
}

export interface Choice {
  profile: ProfileName;
  reason: string;
}

/** The answer that calls for the most decides. */
export function chooseProfile({ job, author, unvetted }: Answers): Choice {
  if (job === "evaluation") {
    return { profile: "research", reason: "Code that may try to get out gets its own kernel, and nothing to reach." };
  }
  if (author === "others" || unvetted) {
    const whose = author === "others" ? "Other people's code" : "An unvetted package";
    return {
      profile: "multi-tenant",
      reason: `${whose} can be written to attack a sandbox, so it gets its own kernel.`,
    };
  }
  return author === "model"
    ? {
        profile: "generated",
        reason: "What a model reads can steer what it writes, so gVisor keeps it from your kernel.",
      }
    : {
        profile: "trusted",
        reason: "Reviewed code needs its mistakes contained, which a container does at full speed.",
      };
}

const MANIFESTS: [RegistryName, RegExp][] = [
  ["npm", /^package\.json$/],
  ["pypi", /^(pyproject\.toml|requirements.*\.txt|setup\.py|Pipfile)$/],
  ["crates", /^Cargo\.toml$/],
  ["go", /^go\.mod$/],
  ["maven", /^pom\.xml$/],
];

/** The registries that a project with these files at its top installs from. */
export function registriesFor(files: string[]): RegistryName[] {
  return MANIFESTS.filter(([, manifest]) => files.some((file) => manifest.test(file))).map(([registry]) => registry);
}

export interface Starter extends Choice {
  preset?: PresetName;
  registries: RegistryName[];
  /** Rules in their text form. */
  allow: string[];
}

function reach({ registries, allow }: Starter): string {
  const rules = [
    ...registries.map(
      (registry) => `    - registry: ${registry}   # downloads only, from the address in your own settings\n`,
    ),
    ...allow.map((rule) => `    - ${stringify(rule, { lineWidth: 0 })}`),
  ];
  return `# Everything that is not listed is refused. After a run, "cofferdam log last --suggest" shows what it lacked.
egress:
  allow:
${rules.join("")}    # - api.example.test                 # HTTP and HTTPS
    # - GET api.github.com/repos/acme/** # only this method and path
    # - tcp://db.example.test:5432       # any other protocol

# Inside, the variable holds a placeholder. The real value is attached on the way out, to these hosts only.
credentials:
  # API_KEY: { from: "env:API_KEY", hosts: [api.example.test] }
`;
}

/** A commented policy file. */
export function starterPolicy(starter: Starter): string {
  const { profile, reason, preset } = starter;
  const { hostile, sealed } = PROFILES[profile];
  const sections = [
    '# What "cofferdam run" grants in this directory. After each change: cofferdam trust\nversion: 1\n',
    `# ${reason}\nprofile: ${profile}\n`,
    hostile && "# The root filesystem. Choose one that holds the tools that the work needs.\nimage: debian:12\n",
    preset &&
      `# Adds this agent's hosts, its credential and a home that is kept for this project.\npreset: ${preset}\n`,
    !sealed && reach(starter),
    `# Likely secrets, such as .env, are hidden unless they are listed.
workspace:
  # reveal: [.env.test]
`,
    `limits:
  # memory: 4GiB   # by default, half of the machine's
  # cpus: 2        # by default, all
  # pids: 4096
  # disk: 10GiB
  # timeout: 1h    # by default, none on a terminal
`,
  ];
  return sections.filter(Boolean).join("\n");
}
