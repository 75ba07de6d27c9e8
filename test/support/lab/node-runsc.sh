#!/bin/bash
# Debian's runsc comes without its containerd shim, so runc's shim runs it through this. That starts in the pod's bundle.
set -eu
if [[ -z ${IN_POD:-} ]]; then
  # This release takes a network namespace that shows /proc/sys/net/core for the machine's own.
  IN_POD=1 exec unshare --mount --propagation slave nsenter --net="$(grep -o '/var/run/netns/[^"]*' config.json)" "$0" "$@"
fi
mount -t tmpfs tmpfs /proc/sys/net/core
runsc=(/usr/bin/runsc --ignore-cgroups)
words=" $* " id=${*: -1}
root=${words#* --root } root=${root%% *}

# The shim would wait for the container to close these.
[[ $words == *" start "* ]] && exec "${runsc[@]}" "$@" </dev/null >/dev/null 2>>/run/lab/runsc.log
[[ $words == *" create "* && $id != "${PWD##*/}" ]] || exec "${runsc[@]}" "$@"

# The shim learns of a container's end from a process of the host's, which one inside gVisor lacks.
"${runsc[@]}" "$@"
(
  while "${runsc[@]}" --root "$root" state "$id" | grep -q '"created"'; do sleep 0.2; done
  exit "$("${runsc[@]}" --root "$root" wait "$id" | grep -oP 'exitStatus": \K\d+' || echo 137)"
) </dev/null >/dev/null 2>&1 &
file=${words#* --pid-file }
printf %s $! >"${file%% *}"
