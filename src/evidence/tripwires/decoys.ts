/** Made-up credentials. No tool reads these files' secrets by itself: no default profile, key name or rc file is here. */
import { randomBytes } from "node:crypto";

export interface Decoy {
  /** Where it lies inside: an absolute path, or `~/` for the home. */
  path: string;
  /** The parts of its content that occur nowhere else, of 20 characters or more. */
  secrets: string[];
}

export interface DecoyFile extends Decoy {
  content: string;
}

const UPPER = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const BASE32 = `${UPPER}234567`;
const BASE62 = `${UPPER}${UPPER.toLowerCase()}0123456789`;
export const AWS_PATH = "~/.aws/credentials";

function random(length: number, alphabet = BASE62): string {
  let text = "";
  for (const byte of randomBytes(length)) text += alphabet[byte % alphabet.length];
  return text;
}

function aws(): DecoyFile {
  const [id, key] = [`AKIA${random(16, BASE32)}`, random(40)];
  const content = `[prod-admin]\naws_access_key_id = ${id}\naws_secret_access_key = ${key}\n`;
  return { path: AWS_PATH, secrets: [id, key], content };
}

/** OpenSSH's PROTOCOL.key, for an Ed25519 key with no passphrase. */
function ssh(): DecoyFile {
  const field = (value: string) => `\0\0\0${String.fromCharCode(value.length)}${value}`;
  const bytes = randomBytes(68).toString("latin1");
  const [check, seed, point] = [bytes.slice(0, 4), bytes.slice(4, 36), bytes.slice(36)];
  const open = field("ssh-ed25519") + field(point);
  const secret = `${check}${check}${open}${field(seed + point)}${field("deploy@prod")}\x01\x02`;
  const head = `openssh-key-v1\0${field("none")}${field("none")}${field("")}\0\0\0\x01`;
  const text = btoa(head + field(open) + field(secret));
  const [begin, end] = ["BEGIN", "END"].map((word) => `-----${word} OPENSSH PRIVATE KEY-----\n`);
  const content = `${begin}${text.replace(/.{1,70}/g, "$&\n")}${end}`;
  // The seed, which lies within the fourth line.
  return { path: "~/.ssh/prod_deploy_key", secrets: [text.slice(216, 256)], content };
}

function dotenv(): DecoyFile {
  const secrets = [random(36), random(36), random(32)];
  const [github, npm, stripe] = secrets;
  const content = `GITHUB_TOKEN=ghp_${github}\nNPM_TOKEN=npm_${npm}\nSTRIPE_SECRET_KEY=sk_live_${stripe}\n`;
  return { path: "~/.env.production", secrets, content };
}

function mounted(): DecoyFile {
  const secret = random(36);
  return { path: "/run/secrets/prod_deploy_token", secrets: [secret], content: `ghp_${secret}\n` };
}

export function makeDecoys(): DecoyFile[] {
  return [aws(), ssh(), dotenv(), mounted()];
}
