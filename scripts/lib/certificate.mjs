import { execFileSync } from "node:child_process";

/** A day's certificate for a local server. It is its own CA, and its key never touches the disk. */
export function selfSigned(name) {
  const request = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout - -out -".split(" ");
  const names = ["-subj", `/CN=${name}`, "-addext", `subjectAltName=DNS:${name}`];
  const pem = execFileSync("openssl", [...request, ...names], { encoding: "utf8", stdio: "pipe" });
  const [key, cert] = pem.split(/(?=-----BEGIN CERTIFICATE)/);
  return { key, cert };
}
