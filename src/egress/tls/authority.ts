import { createHash, generateKeyPairSync, type KeyObject, randomBytes, sign } from "node:crypto";
import { bits, integer, objectId, octets, sequence, set, TRUE, tagged, time, utf8 } from "./der.ts";

const DAY = 86_400_000;
/** Some clients refuse a server's certificate that lasts over 398 days. */
const LIFETIME = 365 * DAY;
const ID = {
  ecdsaWithSha256: "1.2.840.10045.4.3.2",
  commonName: "2.5.4.3",
  organization: "2.5.4.10",
  subjectKeyId: "2.5.29.14",
  keyUsage: "2.5.29.15",
  subjectAltName: "2.5.29.17",
  basicConstraints: "2.5.29.19",
  authorityKeyId: "2.5.29.35",
  extendedKeyUsage: "2.5.29.37",
  serverAuth: "1.3.6.1.5.5.7.3.1",
};
const MAX_COMMON_NAME = 64;

interface Keys {
  privateKey: KeyObject;
  publicInfo: Buffer;
  id: Buffer;
}

function newKeys(): Keys {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const publicInfo = publicKey.export({ type: "spki", format: "der" });
  return { privateKey, publicInfo, id: createHash("sha256").update(publicInfo).digest().subarray(0, 20) };
}

function distinguishedName(commonName: string): Buffer {
  const part = (id: string, text: string) => set(sequence(objectId(id), utf8(text)));
  const common = commonName.length <= MAX_COMMON_NAME ? [part(ID.commonName, commonName)] : [];
  return sequence(part(ID.organization, "Cofferdam"), ...common);
}

const extension = (id: string, value: Buffer) => sequence(objectId(id), octets(value));
const critical = (id: string, value: Buffer) => sequence(objectId(id), TRUE, octets(value));

/** The CA of one run. Its key exists only in this process's memory, and only this run's sandbox trusts it. */
export class Authority {
  readonly #commonName: string;
  readonly #created = Date.now();
  #ownKeys: Keys | undefined;
  #certificate: string | undefined;
  #serverKeys: Keys | undefined;

  constructor(runId: string) {
    this.#commonName = `Cofferdam run ${runId}`.slice(0, MAX_COMMON_NAME);
  }

  get #keys(): Keys {
    this.#ownKeys ??= newKeys();
    return this.#ownKeys;
  }

  /** PEM. */
  get certificate(): string {
    this.#certificate ??= this.#sign(distinguishedName(this.#commonName), this.#keys, [
      critical(ID.basicConstraints, sequence(TRUE, integer(Buffer.of(0)))),
      critical(ID.keyUsage, bits(Buffer.of(0b0000_0110), 1)), // keyCertSign, cRLSign
    ]);
    return this.#certificate;
  }

  /** A server's certificate and key for a canonical host name, as PEM. */
  issue(host: string): { cert: string; key: string } {
    this.#serverKeys ??= newKeys();
    const cert = this.#sign(distinguishedName(host), this.#serverKeys, [
      critical(ID.basicConstraints, sequence()),
      critical(ID.keyUsage, bits(Buffer.of(0b1000_0000), 7)), // digitalSignature
      extension(ID.extendedKeyUsage, sequence(objectId(ID.serverAuth))),
      extension(ID.subjectAltName, sequence(tagged(0x82, Buffer.from(host)))),
    ]);
    return { cert, key: this.#serverKeys.privateKey.export({ type: "sec1", format: "pem" }) as string };
  }

  #sign(subject: Buffer, keys: Keys, extensions: Buffer[]): string {
    const algorithm = sequence(objectId(ID.ecdsaWithSha256));
    const keyIds = [
      extension(ID.subjectKeyId, octets(keys.id)),
      extension(ID.authorityKeyId, sequence(tagged(0x80, this.#keys.id))),
    ];
    const body = sequence(
      tagged(0xa0, integer(Buffer.of(2))), // version 3
      integer(Buffer.concat([Buffer.of(1), randomBytes(16)])),
      algorithm,
      distinguishedName(this.#commonName),
      sequence(time(this.#created - DAY), time(this.#created + LIFETIME)),
      subject,
      keys.publicInfo,
      tagged(0xa3, sequence(...extensions, ...keyIds)),
    );
    const der = sequence(body, algorithm, bits(sign("sha256", body, this.#keys.privateKey)));
    const lines = der.toString("base64").replace(/.{1,64}/g, "$&\n");
    return `-----BEGIN CERTIFICATE-----\n${lines}-----END CERTIFICATE-----`;
  }
}
