import { randomBytes } from "node:crypto";
import { Agent } from "node:https";
import { join } from "node:path";
import { CreateBucketCommand, S3Client } from "@aws-sdk/client-s3";
import { makeCertificates } from "../upstream.ts";
import { directoryWith, freePort, onPath, startProgram } from "./program.ts";

/** MinIO as `s3.example.test`, with the buckets `granted` and `other`. The session policy of `mint` covers the first. */
export async function startMinio() {
  const { ca, cert, key } = await makeCertificates(["s3.example.test", "127.0.0.1"]);
  const directory = directoryWith({ "ca.pem": ca, "certs/public.crt": cert, "certs/private.key": key });
  const port = await freePort();
  const [url, caFile] = [`https://127.0.0.1:${port}`, join(directory, "ca.pem")];
  const credentials = { accessKeyId: "long-lived", secretAccessKey: randomBytes(20).toString("hex") };
  const region = "us-east-1";
  const requestHandler = { httpsAgent: new Agent({ ca }) };
  const admin = new S3Client({ endpoint: url, region, credentials, forcePathStyle: true, requestHandler });
  const create = (Bucket: string) => admin.send(new CreateBucketCommand({ Bucket }));
  const env = {
    HOME: directory,
    MINIO_ROOT_USER: credentials.accessKeyId,
    MINIO_ROOT_PASSWORD: credentials.secretAccessKey,
    MINIO_BROWSER: "off",
    MINIO_UPDATE: "off",
  };
  const flags = ["--address", `127.0.0.1:${port}`, "--certs-dir", join(directory, "certs"), join(directory, "data")];
  const close = await startProgram([onPath("minio") as string, "server", ...flags], { env }, () => create("granted"));
  await create("other");
  const policy = {
    Version: "2012-10-17",
    Statement: [{ Effect: "Allow", Action: ["s3:*"], Resource: ["arn:aws:s3:::granted", "arn:aws:s3:::granted/*"] }],
  };
  const role = "arn:aws:iam::123456789012:role/agent";
  return {
    port,
    url,
    ca,
    caFile,
    admin,
    key: credentials.secretAccessKey,
    mint: { type: "aws", url, ca: caFile, region, role, accessKeyId: credentials.accessKeyId, policy } as const,
    close,
  };
}
