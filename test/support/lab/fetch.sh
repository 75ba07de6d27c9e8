#!/bin/bash
# Usage: fetch.sh DIRECTORY   Puts a Docker engine, Compose, a Kubernetes node and the image local/busybox:1 there.
# Name that directory in COFFERDAM_LAB. Needs root, apt and micromamba.
set -euo pipefail
mkdir -p "$1" && cd "$1"

if [[ ! -x debs/usr/sbin/dockerd || ! -x debs/usr/sbin/runc || ! -x debs/bin/busybox || ! -x debs/usr/lib/cni/ptp ]]; then
  apt-get update -qq || true
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=300 --no-install-recommends --no-upgrade \
    iproute2 iptables nftables libdevmapper1.02.1 libseccomp2 libsystemd0 >/dev/null
  # Unpacked, not installed: installing would start a daemon and replace the machine's own Docker client.
  apt-get download -qq docker.io containerd containernetworking-plugins runc busybox-static
  for package in ./*.deb; do dpkg-deb --extract "$package" debs; done
fi

if [[ ! -f busybox.tar ]]; then
  mkdir -p root/bin image
  cp debs/bin/busybox root/bin/
  for applet in $(root/bin/busybox --list); do [[ -e root/bin/$applet ]] || ln -s busybox "root/bin/$applet"; done
  tar -C root -cf image/layer.tar .
  printf '{"architecture":"%s","os":"linux","config":{"Cmd":["/bin/sleep","86400"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum <image/layer.tar | cut -d' ' -f1)" >image/config.json
  echo '[{"Config":"config.json","RepoTags":["local/busybox:1"],"Layers":["layer.tar"]}]' >image/manifest.json
  tar -C image -cf busybox.tar .
fi

[[ -x kube/bin/kube-apiserver && -x kube/bin/kubelet ]] ||
  micromamba create --yes --quiet --prefix "$PWD/kube" --override-channels --channel conda-forge \
    kubernetes-server kubernetes-node kubernetes-client etcd
[[ -x compose/bin/docker-compose ]] ||
  micromamba create --yes --quiet --prefix "$PWD/compose" --override-channels --channel conda-forge docker-compose
