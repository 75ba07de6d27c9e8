import { publicKeys, rotateKey } from "../credentials/identity/keys.ts";
import { CofferdamError } from "../errors.ts";
import { shellWord } from "../text.ts";

/** `jwks` prints the keys that verify run identities, and `rotate` replaces the one that signs. */
export async function identity(
  action: string,
  { dropOld, json }: { dropOld?: boolean; json?: boolean },
): Promise<void> {
  if (action === "jwks" && !dropOld) return console.log(JSON.stringify(await publicKeys(), null, json ? undefined : 2));
  if (action !== "rotate") {
    const problem = action === "jwks" ? "--drop-old is for rotate" : `${shellWord(action)} is no action`;
    throw new CofferdamError("credential", problem, {
      fix: "Write: cofferdam identity jwks, or cofferdam identity rotate [--drop-old]",
    });
  }
  await rotateKey({ dropOld });
  const keySet = await publicKeys();
  const note = `Runs now sign with the key ${keySet.keys[0]?.kid}.\n  Publish it to your verifiers: cofferdam identity jwks`;
  console.log(json ? JSON.stringify(keySet) : note);
}
