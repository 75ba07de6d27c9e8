// Runs inside a sandbox, with the official SDK and only the keys that the environment gives.
import { randomBytes } from "node:crypto";
import { Readable } from "node:stream";
import { GetObjectCommand, ListObjectsV2Command, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { Upload } from "@aws-sdk/lib-storage";
import { getSignedUrl } from "@aws-sdk/s3-request-presigner";

const client = new S3Client({ endpoint: process.argv[2], forcePathStyle: true });
const Bucket = "granted";
const get = (Key) => new GetObjectCommand({ Bucket, Key });
const read = async (Key) => Buffer.from(await (await client.send(get(Key))).Body.transformToByteArray());

async function job() {
  const Key = "odd name/é+%(1)*~.txt";
  await client.send(new PutObjectCommand({ Bucket, Key, Body: "small" }));
  const stream = { Body: Readable.from([Buffer.from("streamed")]), ContentLength: 8 };
  await client.send(new PutObjectCommand({ Bucket, Key: "stream", ...stream }));
  const large = randomBytes(11 * 2 ** 20);
  const { ETag } = await new Upload({ client, params: { Bucket, Key: "large", Body: large } }).done();
  const listing = await client.send(new ListObjectsV2Command({ Bucket, Prefix: "odd name/é+" }));
  return {
    small: String(await read(Key)),
    stream: String(await read("stream")),
    parts: /-(\d+)/.exec(ETag)[1],
    intact: large.equals(await read("large")),
    listed: listing.Contents.map((object) => object.Key),
    presigned: await (await fetch(await getSignedUrl(client, get(Key)))).text(),
    other: await client.send(new ListObjectsV2Command({ Bucket: "other" })).catch((error) => error.name),
  };
}

job().then((result) => console.log(JSON.stringify(result)));
