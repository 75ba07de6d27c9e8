// Nothing here knows of Cofferdam. E2B_API_URL, E2B_SANDBOX_URL and E2B_API_KEY say where the server is.
import { Sandbox } from "e2b";

const sandbox = await Sandbox.create();
try {
  await sandbox.files.write("prices.csv", "tea,3\ncake,4\n");
  const total = await sandbox.commands.run("awk -F, '{ sum += $2 } END { print sum }' prices.csv");
  console.log(`The total is ${total.stdout.trim()}.`);

  const request = await sandbox.commands.run("curl -sS http://refused.example.test/ 2>&1 || true");
  console.log(`A request that nothing allows: ${request.stdout.trim()}`);

  const waiting = await sandbox.commands.run('read name; echo "Hello, $name."', { background: true, stdin: true });
  await sandbox.pause();
  console.log(`It is ${(await sandbox.getInfo()).state}.`);

  await sandbox.connect();
  const resumed = await sandbox.commands.connect(waiting.pid);
  await resumed.sendStdin("again\n");
  console.log(`The command that was waiting says: ${(await resumed.wait()).stdout.trim()}`);
} finally {
  await sandbox.kill();
}
