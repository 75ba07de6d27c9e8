/** Projects that Compose itself accepts, so that its reading can be compared with ours. */
import { text } from "./stage.ts";

export const PROJECTS = {
  "anchors and merge keys": {
    "compose.yaml": text`
x-base: &base
  image: i
  privileged: true ⟵ privileged
x-other: &other { pid: host, privileged: true }
x-safe: &safe { image: i, pid: "", privileged: false }
services:
  a:
    <<: *base
  b:
    privileged: false
    <<: [*safe, *other]
`,
  },
  "every spelling of a mount": {
    "compose.yaml": text`
services:
  a:
    image: i
    volumes:
      - §{SOCK:-/var/run/docker.sock}:/a ⟵ runtime-socket
      - §{A:-§{B:-/var/run/../run//docker.sock}}:/b:ro ⟵ runtime-socket
      - /run/:/c ⟵ runtime-socket host-path
      - ~/.ssh:/d:ro ⟵ mounted-credential host-path
      - type: bind
        source: /etc ⟵ host-path
        target: /e
      - plain:/f
      - /anonymous
      - bound:/g
      - { type: tmpfs, target: /h }
      - remote:/i
volumes:
  plain:
  remote: { driver_opts: { type: nfs, device: ":/export" } }
  bound:
    driver_opts:
      type: none
      o: bind
      device: /srv ⟵ host-path
`,
  },
  "an override that adds, replaces and resets": {
    "compose.yaml": text`
services:
  a:
    image: i
    privileged: true
    cap_add: [SYS_ADMIN] ⟵ added-capability
    security_opt: ["seccomp:unconfined"]
    pid: host
    environment: [DB_PASSWORD=made-up-1]
    devices: ["/dev/fuse:/dev/fuse"] ⟵ device
    volumes: ["/etc:/data"]
  gone: { image: i, privileged: true }
`,
    "compose.override.yaml": text`
services:
  a:
    privileged: false
    cap_add: [cap_sys_module] ⟵ added-capability
    security_opt: !override ["no-new-privileges:true"]
    pid: !reset null
    ipc: host ⟵ host-namespace
    environment: { DB_PASSWORD: "" }
    volumes: [{ type: volume, target: /data }]
  gone: !reset null
`,
  },
  "extends, across files and directories": {
    "compose.yaml": text`
services:
  a:
    extends: { file: common/base.yaml, service: middle }
    privileged: false
  b: { extends: a, cap_add: !reset [] }
`,
    "common/base.yaml": text`
services:
  root:
    image: i
    privileged: true
    network_mode: host ⟵ host-namespace
  middle:
    extends: root
    cap_add: [NET_ADMIN] ⟵ added-capability
    env_file: app.env
`,
    "common/app.env": "MODE=fast\nexport API_TOKEN='made-up-2' ⟵ static-credential\n",
  },
  "includes, with variables of their own": {
    "compose.yaml": "include:\n  - db/part.yaml\n  - { path: [web/one.yaml, web/two.yaml], env_file: web.env }\n",
    ".env": "OUTER=host\n",
    "web.env": "ON=yes # a comment\n",
    "db/.env": 'OUTER=none\nDIR="/var/run"\nSOCK=§{DIR}/docker.sock\n'.replace("§", "$"),
    "db/part.yaml": text`
services:
  db:
    image: i
    pid: §OUTER ⟵ host-namespace
    volumes: ["§{SOCK}:/s"] ⟵ runtime-socket
`,
    "web/one.yaml": "services:\n  web: { image: i, ipc: host }\n",
    "web/two.yaml": "services:\n  web:\n    ipc: private\n    privileged: $ON ⟵ privileged\n",
  },
  "brackets and quotes that go on unindented": {
    "compose.yaml": text`
services:
  a:
    image: i
    command: "echo

    privileged: true
    b"
    cap_add: [
    SYS_ADMIN, ⟵ added-capability
  # a comment
  BPF] ⟵ added-capability
    pid: host ⟵ host-namespace
`,
  },
  "files that .env lists": {
    ".env": "COMPOSE_FILE=compose.yaml:extra.yaml\n",
    "compose.yaml": "services:\n  a: { image: i, privileged: true }\n",
    "extra.yaml": "services:\n  a:\n    privileged: false\n    use_api_socket: true ⟵ runtime-socket\n",
  },
  "profiles, hooks and several documents": {
    "docker-compose.yml": text`
services:
  a:
    image: i
    profiles: [debug]
    post_start: [{ command: "true", privileged: true }] ⟵ privileged
    command: echo §§HOME /var/run/docker.sock
---
services:
  a:
    userns_mode: host ⟵ host-namespace
    security_opt: [apparmor=unconfined] ⟵ unconfined
`,
  },
};
