import fc from "fast-check";
import { expect, test } from "vitest";
import { audited, expectMarked, text } from "./stage.ts";

test.each(
  text`
docker run --privileged i ⟵ privileged
sudo -E env A=1 /usr/bin/docker --context x -D container create --privileged=true i ⟵ privileged
podman run --replace --privileged i ⟵ privileged
docker run -itv/var/run/docker.sock:/s i ⟵ runtime-socket
docker run -dv /run/podman/podman.sock:/s i ⟵ runtime-socket
docker run --mount 'type=bind,"src=/etc",dst=/e,ro' i ⟵ host-path
docker run --mount type=volume,dst=/e,volume-opt=o=bind,volume-opt=device=/etc i ⟵ host-path
docker run -v "§XDG_RUNTIME_DIR"/docker.sock:/s i ⟵ runtime-socket
docker run -v "§(pwd)":/w -v data:/d -v /anonymous i ⟵ host-path
docker run --net host i ⟵ host-namespace
docker run --entrypoint "" --cap-add cap_sys_admin i ⟵ added-capability
docker run --security-opt seccomp:unconfined i ⟵ unconfined
docker run --device /dev/sda:/dev/x i ⟵ device
docker run -eAPI_KEY=made-up-7 i ⟵ static-credential
docker run -e API_KEY -e "GH_TOKEN=§GH_TOKEN" i ⟵ passed-credential
API_KEY=made-up-13 docker run -e API_KEY i ⟵ static-credential
docker run --newer-switch --privileged i ⟵ privileged
"docker" r'u'n --priv\ileged i ⟵ privileged
id=§(docker run -d --pid=host i) && echo "§id" ⟵ host-namespace
ssh box 'sh -c "docker run --privileged i"' ⟵ privileged
alias d='docker run --privileged i' ⟵ privileged
§{DOCKER:-docker} run --privileged i ⟵ privileged
"§CONTAINER_ENGINE" run --privileged i ⟵ privileged
docker run §EXTRA i ⟵ unknown-value
docker run "§@" ⟵ unknown-value
docker run -v "§1:/x" i ⟵ unknown-value
docker run --rm "§IMAGE" sh --privileged "§@"
docker run i tool --privileged -v /:/host
docker run --privileged=false i
docker run --privileged --privileged=0 i
docker run -e NOTE=--privileged --name privileged i
docker run --cap-drop ALL --cap-add NET_BIND_SERVICE --network none i
docker compose run --privileged a; docker exec --privileged a sh; docker build --network host .
echo docker run --privileged i; echo "docker run --privileged i" # docker run --privileged i`.split("\n"),
)("%s", (line) => expectMarked({ "a.sh": `#!/bin/sh\n${line}\n` }));

test("variables, arrays, branches and functions are followed", () =>
  expectMarked({
    "bin/start": text`
#!/usr/bin/env bash
main() {
  docker run "§{args[@]}" §OPTS \
    -v "§SOCK:/s" \ ⟵ runtime-socket
    --ipc=host \ ⟵ host-namespace
    i
}
SOCK=/var/run/docker.sock
declare -a args=(--rm
  --cap-add SYS_ADMIN) ⟵ added-capability
[[ -n §DEBUG ]] && args+=(--pid host) ⟵ host-namespace
if test -n "§X"; then OPTS="-t --privileged"; else OPTS=""; fi ⟵ privileged
OLD=--privileged
OLD=--rm
docker run §OLD i
for dir in /etc /srv; do docker run -v "§dir:/d" i; done ⟵ host-path
cat <<END
docker run --privileged i
END
ssh box <<END
docker run --uts host i ⟵ host-namespace
END
docker volume create -o type=none -o o=bind -o device=/boot hidden ⟵ host-path
docker run -v hidden:/h --env-file app.env i
main
`,
    "bin/app.env": "A=1\nSECRET_KEY=made-up-8 ⟵ static-credential\n",
  }));

test("Markdown's code is read, and its prose is not", () =>
  expectMarked({
    "README.md": text`
Never use ´docker run --privileged´, and don't docker run --pid host things.
Or try ´docker run --ipc host i´. ⟵ host-namespace

1. Start it:
   ´´´console
   § docker run --name <name> \
   >   --privileged <image> ⟵ privileged
   it's running
   # docker run --pid host i ⟵ host-namespace
   ´´´

> ~~~sh
> # docker run --privileged i
> docker run --cap-add ALL i sh -c ' ⟵ added-capability
>   echo two lines'
> ~~~

    docker run -it \ # a comment
      # another
      -v /:/host i ⟵ runtime-socket host-path

´´´powershell
docker run ´
  -v §{PWD}:/w ´ ⟵ host-path
  -v C:\Users\me\.aws:/a i ⟵ mounted-credential host-path
´´´
´´´json
"tool": { "command": "docker", "args": ["run", "-e", "API_KEY=<your key>",
  "--privileged", "i"] } ⟵ privileged
´´´
`,
  }));

test("a Makefile's variables are filled in", () =>
  expectMarked({
    Makefile: text`
DOCKER ?= docker
FLAGS := --rm --privileged ⟵ privileged
RUN = §(DOCKER) run -v §(CURDIR):/w ⟵ host-path
test:
	@§(DOCKER) run §(FLAGS) -u §(shell id -u) \
	  --pid host i ⟵ host-namespace
	§(RUN) i
`,
  }));

test("a CI workflow's containers, services and steps are read", () =>
  expectMarked({
    ".github/workflows/ci.yml": text`
on: push
env:
  FLAGS: --cap-add SYS_ADMIN ⟵ added-capability
jobs:
  a:
    container:
      image: i
      options: >-
        --cpus 1
        --privileged ⟵ privileged
      volumes: ["/var/run/docker.sock:/s"] ⟵ runtime-socket
      env: { TOKEN: "§{{ secrets.TOKEN }}" } ⟵ passed-credential
    services:
      db: { image: i, options: --pid host } ⟵ host-namespace
    steps:
      - name: docker run --privileged i
        run: |
          echo one
          docker run §{{ env.FLAGS }} \
            -v §{{ github.workspace }}:/w i ⟵ host-path
      - run: >
          docker run
          --ipc host i ⟵ host-namespace
      - run: |
          if (Test-Path a) { echo §{{ format('{0}', 1) }} }
          docker run --uts host i ⟵ host-namespace
      - run: docker run §{{ matrix.flags }} i ⟵ unknown-value
`,
    ".gitlab-ci.yml": text`
test:
  services: [docker:dind] ⟵ privileged
  script:
    - OPTS=--uts=host ⟵ host-namespace
    - docker run §OPTS i
`,
    "package.json":
      '{ "scripts": {\n"dev": "docker run --privileged i" }, ⟵ privileged\n"description": "docker run --privileged i" }',
  }));

test("MCP clients' settings are read", () =>
  expectMarked({
    ".mcp.json": text`
{ "mcpServers": {
  "a": { "command": "/usr/local/bin/docker", "args": ["run", "-i", "-e", "GITHUB_TOKEN", "-v",
    "§{HOME}:/h", "i"], ⟵ host-path
    "env": { "GITHUB_TOKEN": "made-up-9", ⟵ static-credential
      "UNUSED_TOKEN": "made-up-10" } },
  "b": { "command": "bash", "args": ["-c", "docker run --privileged i"] }, ⟵ privileged
  "c": { "command": "npx", "args": ["run", "--privileged"] } } }`,
    "opencode.json": '{ "mcp": { "a": { "command": ["podman", "run", "--pid=host", "i"] } } } ⟵ host-namespace',
    ".codex/config.toml": '[mcp_servers.a]\ncommand = "docker"\nargs = ["run",\n  "--privileged", "i"] ⟵ privileged\n',
  }));

test("flags mean the same in any order, spelling and quoting, and nothing after the image", () => {
  const flags = [
    ["--pid", "host", "host-namespace"],
    ["--cap-add", "BPF", "added-capability"],
    ["--volume", "/etc:/e", "host-path"],
    ["--name", "a b"],
    ["--label", "privileged"],
  ];
  const written = fc.tuple(fc.shuffledSubarray(flags), fc.constantFrom("=", " ", " \\\n  "), fc.constantFrom("'", '"'));
  const line = ([chosen, gap, quote]) =>
    chosen.map(([flag, value]) => `${flag}${gap}${quote}${value}${quote}`).join(" ");
  return fc.assert(
    fc.asyncProperty(written, written, async (before, after) => {
      const { findings } = await audited({ "a.sh": `docker run ${line(before)} i ${line(after)}\n` });
      const rules = findings.map(({ rule }) => rule).filter((rule) => flags.some((flag) => flag[2] === rule));
      expect(rules.sort()).toEqual(before[0].flatMap((flag) => flag[2] ?? []).sort());
    }),
    { seed: 7, numRuns: 60 },
  );
});
