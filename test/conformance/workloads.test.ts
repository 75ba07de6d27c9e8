/** Ordinary work gives the same results on every tier as with no sandbox, which proves the tests themselves. */
import { beforeAll, describe, expect, test } from "vitest";
import { directory, sandbox, start, TIERS } from "./harness.ts";

const python = (code) => `/usr/bin/python3 - <<'END'\n${code}\nEND`;

const FILES = { "old/a/b/file": "deep\n", "old/top": "top\n", "edit.txt": "one\n", "gone/x": "x", "moved/y": "y\n" };

const WORK = {
  "pipelines and redirection": [
    "printf 'b\\na\\n' | sort > out; cat out /dev/null; echo e > /dev/stdout | cat",
    "a\nb\ne\n",
  ],
  "process substitution": ["bash -c 'diff <(echo a) <(echo a) && echo same'", "same\n"],
  "ls -l and stat": [
    "printf abc > s; chmod 640 s; stat -c '%s %a %F' s; ls -l s | cut -c1-10",
    "3 640 regular file\n-rw-r-----\n",
  ],
  "find, du, tar and cp -a": [
    "mkdir -p t/u; echo x > t/u/f; ln -s u/f t/l; cp -a t t2; tar cf t.tar t2; rm -r t2; tar xf t.tar; du -s t2 >/dev/null; find t2 | sort; cat t2/l",
    "t2\nt2/l\nt2/u\nt2/u/f\nx\n",
  ],
  "editing a file in place": ["sed -i s/one/two/ edit.txt; echo three >> edit.txt; cat edit.txt", "two\nthree\n"],
  "renaming a directory that was there before": [
    `${python("import os\nos.rename('old', 'new')")}\ncat new/a/b/file new/top; ls old 2>/dev/null || echo gone`,
    "deep\ntop\ngone\n",
  ],
  "mv of such a directory into a new one": ["mkdir into; mv moved into/; cat into/moved/y", "y\n"],
  "removing a directory and making it again": ["rm -r gone; mkdir gone; ls -A gone; echo empty", "empty\n"],
  "hard links": ["echo 1 > h1; ln h1 h2; echo 2 >> h2; cat h1; stat -c %h h1", "1\n2\n2\n"],
  "modification times": ["touch -d '2001-02-03 04:05:06 UTC' when; stat -c %Y when", "981173106\n"],
  "a script made executable": ["printf '#!/bin/sh\\necho ran' > run.sh; chmod +x run.sh; ./run.sh", "ran\n"],
  "named pipes": [
    "for d in . $(mktemp -d); do mkfifo $d/p; echo through > $d/p & cat $d/p; rm $d/p; done; rmdir $d",
    "through\nthrough\n",
  ],
  "file locks": ["flock lock sh -c 'flock -n lock true || echo held'", "held\n"],
  "signals and jobs": ["sleep 30 & kill $!; wait $!; echo $?; timeout 0.1 sleep 30; echo $?", "143\n124\n"],
  "user and host names": [
    "id -un >/dev/null && getent hosts localhost >/dev/null && test $(nproc) -ge 1 && echo known",
    "known\n",
  ],
  ps: ["sleep 30 & ps -o pid= -p $! | wc -l; kill $!", "1\n"],
  gcc: ["printf '#include <stdio.h>\\nint main(){puts(\"built\");}' > m.c && gcc -O2 m.c -o m && ./m", "built\n"],
  git: [
    "git init -q r && cd r && echo 1 > f && git add f && git -c user.name=A -c user.email=a@example.test commit -qm one && git gc -q && git log --format=%s && git status --short",
    "one\n",
  ],
  "Node's child processes and workers": [
    `node -e 'const {Worker}=require("worker_threads"); new Worker("console.log(require(\\"child_process\\").execSync(\\"echo hi\\").toString().trim())",{eval:true})'`,
    "hi\n",
  ],
  "npm scripts": [
    `mkdir n; cd n; echo '{"scripts":{"test":"echo tested"}}' > package.json; npm test --silent`,
    "tested\n",
  ],
  "a server on localhost": [
    `node -e 'const s=require("http").createServer((_,r)=>r.end("local")).listen(0,"127.0.0.1",async()=>{console.log(await(await fetch("http://localhost:"+s.address().port)).text());process.exit()})'`,
    "local\n",
  ],
  "Python's asyncio": [
    python("import asyncio\nasync def main():\n  print(await asyncio.to_thread(lambda: 42))\nasyncio.run(main())"),
    "42\n",
  ],
  "Python's multiprocessing": [
    python("import multiprocessing as m\nwith m.get_context('fork').Pool(2) as p: print(p.map(abs, [-1, -2]))"),
    "[1, 2]\n",
  ],
  "Unix sockets in the workspace and in /tmp": [
    python(
      "import socket, tempfile, os\nwith tempfile.TemporaryDirectory() as t:\n for p in ('sock', t + '/sock'):\n  s = socket.socket(socket.AF_UNIX); s.bind(p); s.listen()\n  c = socket.socket(socket.AF_UNIX); c.connect(p); c.send(b'x'); print(s.accept()[0].recv(1)); os.unlink(p)",
    ),
    "b'x'\nb'x'\n",
  ],
  "SQLite with a shared mapping": [
    python(
      "import sqlite3\nd = sqlite3.connect('db'); d.execute('pragma journal_mode=wal'); d.execute('create table t(x)'); d.execute('insert into t values(7)'); d.commit()\nprint(sqlite3.connect('db').execute('select x from t').fetchall())",
    ),
    "[(7,)]\n",
  ],
  "a pseudo-terminal in raw mode": [
    python("import os, tty\nm, s = os.openpty(); tty.setraw(s); os.write(m, b'k'); print(os.read(s, 1))"),
    "b'k'\n",
  ],
};

describe.each(["no sandbox", ...TIERS])("on %s", (tier) => {
  let run: (script: string) => Promise<{ stderr: string }>;
  beforeAll(async () => {
    const path = directory(FILES);
    if (tier === "no sandbox") run = (script) => start(["sh", "-c", script], { cwd: path }).done;
    else run = (await sandbox(tier, { workspace: { path } }, { shared: true })).sh;
  });

  test.each(Object.entries(WORK))("%s", async (_name, [script, stdout]) => {
    const result = await run(script);
    expect(result, result.stderr).toMatchObject({ stdout, exitCode: 0 });
  });
});
