import { CofferdamError } from "../errors.ts";
import type { Credential, SecretSource } from "../policy/credentials/index.ts";
import { makePlaceholder } from "./placeholder.ts";
import { describeSource, readSecret } from "./sources.ts";
import type { Supply, SupplyContext } from "./supply.ts";

const SHORTEST = 4;
const LONGEST = 16_384;

function findFault(value: string): string | undefined {
  if (/\p{Cc}/u.test(value)) return "has several lines or a control character, which no header can carry";
  if (value.length > LONGEST) return `is longer than ${LONGEST} characters`;
  if (value.length < SHORTEST) return "is so short that scrubbing it would damage ordinary text";
  return undefined;
}

async function readValue(source: SecretSource): Promise<string> {
  const value = await readSecret(source);
  const fault = findFault(value);
  if (!fault) return value;
  throw new CofferdamError("credential", `${describeSource(source)} ${fault}`, {
    fix: "Give the secret alone, on one line",
  });
}

/** A secret that is attached as the host keeps it. */
export async function openStored({ from, refresh = Infinity }: Credential, context: SupplyContext): Promise<Supply> {
  let readAt = 0;
  const read = async () => {
    const value = await readValue(from);
    context.secrets.add(value);
    readAt = Date.now();
    return value;
  };
  let current = await read();
  let reading: Promise<string> | undefined;
  const value = async () => {
    if (Date.now() - readAt >= refresh) {
      reading ??= read().finally(() => {
        reading = undefined;
      });
      current = await reading;
    }
    return current;
  };
  return { placeholder: makePlaceholder(current), value, login: async () => ({ secret: await value() }) };
}
