#!/bin/sh
# Debian's runsc comes without its containerd shim, so runc's shim runs it through this.
exec /usr/bin/runsc --ignore-cgroups "$@"
