#!/bin/bash
# Usage: node.sh COMMAND...   Runs COMMAND beside a real one-node cluster, in network, mount, PID and cgroup namespaces
# of their own. They have no route and a private /run, so neither can reach the machine's own cluster or engine.
# Needs root, cgroup v1, a built dist/, and COFFERDAM_LAB set to a directory that fetch.sh has filled.
# COMMAND gets KUBECONFIG, and COFFERDAM_LAB_NODE, the node's address. node-images.sh lists the images.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [[ $$ != 1 ]]; then
  exec unshare --net --mount --pid --uts --cgroup --fork --kill-child --mount-proc bash "$0" "$@"
fi
unset "${!KUBE@}" "${!DOCKER@}" "${!CONTAINERD@}" COFFERDAM_KUBERNETES {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export KUBECONFIG=/run/lab/kubeconfig COFFERDAM_LAB_NODE=10.77.0.1
export PATH="$PATH:/usr/sbin:/sbin"
caller=$PWD
tools="$COFFERDAM_LAB/debs/usr/bin:$COFFERDAM_LAB/debs/usr/sbin:$COFFERDAM_LAB/kube/bin"
export PATH="$tools:$PATH"

hostname node1
ip link set lo up
ip link add node0 type bridge && ip addr add $COFFERDAM_LAB_NODE/24 dev node0 && ip link set node0 up
for directory in /run /var/log /var/lib/cni /var/lib/kubelet; do mkdir -p $directory && mount -t tmpfs tmpfs $directory; done
mkdir /run/lab && cd /run/lab

# Mounted afresh, each hierarchy starts at the caller's own cgroup.
hierarchies=$(awk '$3 == "cgroup" { print $2, $4 }' /proc/self/mounts)
umount --recursive /sys/fs/cgroup
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r path options; do
  mkdir -p "$path" && mount -t cgroup -o "$options" cgroup "$path"
done <<<"$hierarchies"
# The kubelet writes these machine-wide settings, so it gets copies.
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
  if [[ -e /proc/sys/$key ]]; then cat "/proc/sys/$key" >"${key//\//_}" && mount --bind "${key//\//_}" "/proc/sys/$key"; fi
done
mount --make-rshared /

# Processes die with the namespace. Their cgroups would stay.
finish() {
  local status=$?
  kill -KILL "${kubelet:-}" 2>/dev/null || true
  for id in $(ctr --connect-timeout 1s -n k8s.io tasks list --quiet 2>/dev/null); do
    ctr -n k8s.io tasks delete --force "$id" >/dev/null 2>&1 || true
  done
  exit $status
}
trap finish EXIT
trap exit TERM INT
await() { timeout 180 sh -c "until { $1; } >/dev/null 2>&1; do sleep 0.3; done" || { sh -c "$1" >&2 || tail -n 3 ./*.log >&2 && exit 1; }; }

openssl genrsa -out accounts.key 2048 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens.csv
etcd --data-dir etcd --unsafe-no-fsync >etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --token-auth-file=tokens.csv \
  --authorization-mode=RBAC --service-account-issuer=https://lab.test \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --service-cluster-ip-range=10.78.0.0/24 --advertise-address=$COFFERDAM_LAB_NODE \
  --kubelet-preferred-address-types=InternalIP >apiserver.log 2>&1 &
cat >"$KUBECONFIG" <<CONFIG
apiVersion: v1
kind: Config
current-context: admin
clusters: [{ name: lab, cluster: { server: "https://$COFFERDAM_LAB_NODE:6443", certificate-authority: /run/lab/certs/apiserver.crt } }]
users: [{ name: admin, user: { token: "$token" } }]
contexts: [{ name: admin, context: { cluster: lab, user: admin } }]
CONFIG
export KUBECACHEDIR=/run/lab/cache

mkdir cni
echo '{"cniVersion":"0.4.0","name":"lab","plugins":[{"type":"ptp","ipam":{"type":"host-local","subnet":"10.79.0.0/24","routes":[{"dst":"10.77.0.0/24"}]}}]}' >cni/lab.conflist
cat >containerd.toml <<CONFIG
version = 2
root = "/run/lab/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "local/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$COFFERDAM_LAB/debs/usr/lib/cni"
conf_dir = "/run/lab/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "$here/node-runsc.sh" }
[plugins."io.containerd.internal.v1.opt"]
path = "/run/lab/opt"
CONFIG
containerd -c containerd.toml >containerd.log 2>&1 &
await "ctr --timeout 1s version"
"$here/node-images.sh" >images.log
await "kubectl get --raw /readyz"

cat >kubelet.yaml <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
failSwapOn: false
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: { nodefs.available: "1%", imagefs.available: "1%" }
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
featureGates: { KubeletInUserNamespace: true }
CONFIG
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip $COFFERDAM_LAB_NODE >kubelet.log 2>&1 &
kubelet=$! && disown
kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false >scheduler.log 2>&1 &
kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --flex-volume-plugin-dir=/run/lab/flex \
  --service-account-private-key-file=accounts.key --root-ca-file=certs/apiserver.crt >controllers.log 2>&1 &
node "$here/node-policies.mjs" >policies.log 2>&1 &
await "kubectl wait --for=condition=Ready node/node1 && kubectl get serviceaccount default"
cd "$caller"
"$@" <&0 &
wait $!
