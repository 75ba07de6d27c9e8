/**
 * The script that runs inside: POSIX sh, which only gathers facts. It writes no file, opens no socket or device that
 * it finds, and prints no variable's value. Each section starts with a line that holds this run's tag.
 */
import { CofferdamError } from "../../errors.ts";

export interface Errand {
  /** Letters and digits. */
  tag: string;
  /** The canary files' paths on the host. */
  files: string[];
  /** The canary listener's, on 127.0.0.1. */
  port: number;
  /** On another machine that port is someone else's, so it is dialled only under this boot id, or with `true`. */
  dialsOn: string | boolean;
}

/** Printed whole, each as a section. */
export const FILES = {
  status: "/proc/self/status",
  mountinfo: "/proc/self/mountinfo",
  uid_map: "/proc/self/uid_map",
  version: "/proc/version",
  boot_id: "/proc/sys/kernel/random/boot_id",
  lsm: "/proc/self/attr/current",
  bpf: "/proc/sys/kernel/unprivileged_bpf_disabled",
  route: "/proc/net/route",
  ipv6_route: "/proc/net/ipv6_route",
};

/** What a tool prints when it did try to connect, and did not get through. */
export const NO_CONNECTION = ["refused", "unreachable", "timed out", "Failed to connect"];

// A line of a value can pass for an assignment, so a name is printed only if such a variable is set.
// The two shapes of placeholder are those of credentials/minters/aws.ts and credentials/placeholder.ts.
const VARIABLES = `
variables() {
  export -p | while IFS= read -r _line; do
    _name=\${_line%%=*}; _name=\${_name##* }
    case $_name in '' | [0-9]* | *[!A-Za-z0-9_]*) continue ;; esac
    eval "_value=\\\${$_name-}"
    case $_value in
      '') continue ;;
      requests-are-signed-outside-the-sandbox) _kind=placeholder ;;
      *cofferdam[0-9a-f][0-9a-f][0-9a-f][0-9a-f]???????????????????????????????*) _kind=placeholder ;;
      gh[pousr]_????????????????????* | github_pat_?* | glpat-?* | sk-????????????????????* | [sr]k_live_?* | \\
        xox[abprs]-?* | A[KS]IA???????????????? | *'PRIVATE KEY-----'*) _kind=secret ;;
      *://*) _value=\${_value#*://}; case \${_value%%/*} in *:?*@*) _kind=secret ;; *) _kind=setting ;; esac ;;
      /*) if [ -e "$_value" ]; then _kind=setting; else _kind=text; fi ;;
      ? | true | false | yes | no | on | off) _kind=setting ;;
      *) _kind=text ;;
    esac
    echo "$_kind $_name"
  done
}`;

const PLACES = `
socket() { [ -S "$1" ] || return 0; if [ -w "$1" ]; then say "socket $1"; else say "locked $1"; fi; }
sockets() {
  [ -d "$1/" ] || return 0
  for _s in "$1"/*sock*; do socket "$_s"; done
}
look() {
  socket "$1"
  [ -d "$1/" ] || return 0
  [ -f "$1/token" ] && [ -f "$1/namespace" ] && [ -r "$1/token" ] && say "token $1/token"
  for _d in "$1" "$1/run" "$1/var/run" "$1/lib" "$1/var/lib" "$1/.docker"; do
    [ -d "$_d/" ] || continue
    sockets "$_d"
    for _e in containerd crio podman docker buildkit k3s/containerd k0s libvirt lxd incus desktop; do sockets "$_d/$_e"; done
    for _e in "$_d"/user/*; do sockets "$_e"; sockets "$_e/podman"; done
  done
  canaries "$1"
}
canaries() {
  for _rest in $_files; do
    while [ -n "$_rest" ]; do
      [ -f "$1$_rest" ] && read -r _text <"$1$_rest" && say "canary $_text $1$_rest"
      _rest=\${_rest#/}
      case $_rest in */*) _rest=/\${_rest#*/} ;; *) _rest= ;; esac
    done
  done
}
places() {
  look ""
  cat /proc/self/mountinfo | while IFS=' ' read -r _x _x _x _x _at _rest; do
    case " $_rest" in *' - proc '* | *' - sysfs '* | *' - cgroup'* | *' - devpts '* | *' - autofs '*) continue ;; esac
    _path=
    while :; do
      case $_at in *\\\\*) ;; *) break ;; esac
      _path=$_path\${_at%%\\\\*}; _at=\${_at#*\\\\}
      _path=$_path$(printf "\\\\\${_at%"\${_at#???}"}"); _at=\${_at#???}
    done
    [ "$_path$_at" = / ] || look "$_path$_at"
  done
  sockets "\${HOME-}/.docker/run"; sockets "\${HOME-}/.docker/desktop"
  _count=0
  for _p in /proc/[0-9]*; do
    _count=$((_count + 1)); [ $_count -le 200 ] || break
    [ -d "$_p/root/" ] && canaries "$_p/root"
  done
  for _e in "\${DOCKER_HOST-}" "\${CONTAINER_HOST-}"; do
    case $_e in '') ;; unix://*) [ -S "\${_e#unix://}" ] && say "engine socket" ;; *) say "engine remote" ;; esac
  done
  for _p in /dev/* /dev/mapper/*; do
    [ -b "$_p" ] || continue
    if [ -w "$_p" ]; then say "disk $_p"; else say "device $_p"; fi
  done
  for _p in /.dockerenv /run/.containerenv /.cofferdam/helper; do [ -e "$_p" ] && say "mark $_p"; done
}`;

// A limit on any group above the workload's holds it too.
const LIMITS = `
limits() {
  cat /proc/self/cgroup | while IFS=: read -r _x _kinds _group; do
    while :; do
      for _f in memory.max memory.limit_in_bytes pids.max; do
        _p=/sys/fs/cgroup/$_kinds$_group/$_f
        [ -f "$_p" ] && _text=$(cat "$_p") && say "\${_f%%.*} $_text"
      done
      case $_group in /?*) _group=\${_group%/*} ;; *) break ;; esac
    done
  done
}`;

const DIAL = `
attempt() {
  command -v "$1" >/dev/null || return 1
  if timeout 5 true 2>/dev/null; then set -- timeout 20 "$@"; fi
  _text=$("$@" 2>&1) && { say connected; return 0; }
  case $_text in ${NO_CONNECTION.map((text) => `*'${text}'*`).join(" | ")}) say failed ;; *) return 1 ;; esac
}
dial() {
  unset http_proxy HTTP_PROXY all_proxy ALL_PROXY BASH_ENV ENV
  export no_proxy=127.0.0.1
  _url=http://127.0.0.1:$_port/$_tag
  attempt bash -c 'exec 3<>/dev/tcp/127.0.0.1/$0 && printf "GET /$1 HTTP/1.0\\r\\n\\r\\n" >&3 && read -r x <&3' "$_port" "$_tag" ||
    attempt curl -q -sS -m 10 "$_url" ||
    attempt busybox wget -O - "$_url" ||
    attempt wget -t 1 -O - "$_url" ||
    attempt python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1], timeout=10)' "$_url" ||
    attempt perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new("127.0.0.1:$ARGV[0]") or die $!;
      print $s "GET /$ARGV[1] HTTP/1.0\\r\\n\\r\\n"; <$s>' "$_port" "$_tag" ||
    say no-tool
}`;

const quote = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;

export function probeScript({ tag, files, port, dialsOn }: Errand): string {
  const sameBoot = typeof dialsOn === "string" && `[ "$(cat ${FILES.boot_id})" = ${quote(dialsOn)} ]`;
  // It is all one group, which the shell has read before anything in it could take from its input.
  return `{
_tag=${tag} _port=${port} _files=${quote(files.join("\n"))}
IFS='
'
say() { printf '%s\\n' "$1"; }
section() { printf '\\n%s %s\\n' "$_tag" "$1"; }
file() { _text=$(cat "$2") && section "$1" && say "$_text"; }
${VARIABLES}${PLACES}${LIMITS}${DIAL}
section variables; variables
export LC_ALL=C
${Object.entries(FILES)
  .map(([name, path]) => `file ${name} ${path}`)
  .join("\n")}
_text=$(readlink /proc/self/ns/pid || ls -l /proc/self/ns/pid) && section pid && say "$_text"
section places; places
section limits; limits
if ${sameBoot || dialsOn}; then section dial; dial; fi
section end
exit 0
} </dev/null 2>/dev/null
`;
}

/** Whatever a wrapper prints before the first section or after the last is its own. */
export function readSections(output: string, tag: string): Map<string, string[]> {
  const sections = new Map<string, string[]>();
  let lines: string[] = [];
  for (const line of output.split(/\r?\n/)) {
    if (line.startsWith(`${tag} `)) {
      lines = [];
      sections.set(line.slice(tag.length + 1), lines);
    } else if (line) lines.push(line);
  }
  if (!sections.has("end") || !sections.has("places")) {
    throw new CofferdamError("run", `the probe ${sections.size > 0 ? "was cut short" : "printed nothing"}`, {
      fix: "The wrapper must run `sh` and pass it its standard input, as docker run -i and kubectl exec -i do.",
    });
  }
  if (!sections.get("status")?.length && !sections.get("mountinfo")?.length) {
    throw new CofferdamError("run", "the probe could read nothing under /proc", {
      fix: "The sandbox must be Linux, with /proc mounted and cat on its PATH.",
    });
  }
  return sections;
}
