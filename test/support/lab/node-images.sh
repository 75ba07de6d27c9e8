#!/bin/bash
# Run by node.sh, whose lab has no registry. Imports local/busybox:1; $COFFERDAM_LAB_HELPER, which holds the built helper
# alone; and local/tools:1, made of this machine's own shell, curl, git, ssh, vim, psql, Python and Node.
# Arguments name the only ones to import.
set -euo pipefail
helper=$(cd "$(dirname "$0")/../../.." && pwd)/dist/cofferdam-helper
cd "$(mktemp -d /run/lab/image.XXXXXX)"

import() {
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/usr/local/bin:/usr/bin:/bin","FROM_IMAGE=yes"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum <layer.tar | cut -d' ' -f1)" >config.json
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$1\"],\"Layers\":[\"layer.tar\"]}]" >manifest.json
  tar -c config.json manifest.json layer.tar | ctr -n k8s.io images import -
}

busybox() { ctr -n k8s.io images import "$COFFERDAM_LAB/busybox.tar"; }

helper() { tar -C "${helper%/*}" -cf layer.tar cofferdam-helper && import "$COFFERDAM_LAB_HELPER"; }

tools() {
  local programs python npm linked
  python=$(realpath /usr/bin/python3)
  programs=$(dpkg -L bash dash coreutils sed grep findutils procps curl git libc-bin util-linux tar gzip diffutils openssh-client | grep -E '^(/usr)?/bin/.' | sed -E 's#^/bin#/usr/bin#')
  npm=$(realpath "$(command -v npm)")
  linked="$(realpath /usr/bin/vim) $(printf '%s ' /usr/lib/postgresql/*/bin/{psql,pgbench,pg_dump})"
  programs+=" $(realpath "$(command -v node)") $linked"
  mkdir -p usr/local/bin
  for program in $linked; do ln -sf "$program" "usr/local/bin/$(basename "$program" .basic)"; done
  ln -s "$npm" usr/local/bin/npm
  {
    printf '%s\n' /bin /lib /lib64 $programs /usr/bin/python3 "$python" "/usr/lib/${python##*/}" /usr/lib/git-core /usr/share/git-core
    printf '%s\n' usr/local/bin "${npm%/bin/*}" /usr/lib/locale/C.utf8 /usr/lib/terminfo /usr/lib/*/lib{dl,pthread,rt}.so.?
    { ldd $programs "$python" /usr/lib/git-core/git-remote-http "/usr/lib/${python##*/}"/lib-dynload/*.so 2>/dev/null || true; } |
      awk '/\(0x/ && $(NF - 1) ~ /^\// { print $(NF - 1) }' | sed -E 's#^/lib#/usr/lib#' | sort -u | tee libraries
    xargs realpath <libraries
  } | sort -u | tar -cf layer.tar --ignore-failed-read --exclude='config-3.*' --exclude=test --files-from=- 2>/dev/null
  import local/tools:1
}

for image in ${*:-busybox helper tools}; do "$image"; done
rm -r "$PWD"
