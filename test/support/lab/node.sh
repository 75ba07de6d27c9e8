#!/bin/bash
# Usage: node.sh COMMAND...   Runs COMMAND beside a real one-node cluster, in network, mount, PID and cgroup namespaces
# of their own. They have no route and a private /run, so neither can reach the machine's own cluster or engine.
# Needs root, cgroup v1, a built dist/, and COFFERDAM_LAB set to a directory that fetch.sh has filled.
# COMMAND gets KUBECONFIG, COFFERDAM_LAB_NODE (the node's address) and COFFERDAM_LAB_HELPER (the image of this build's
# helper). node-images.sh lists the other images.
# With no COMMAND the node stays up until this is ended, and later calls with the same COFFERDAM_LAB run beside that one.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
namespaces=(--net --mount --pid --uts --cgroup)
kept=$COFFERDAM_LAB/node.pid
unset "${!KUBE@}" "${!DOCKER@}" "${!CONTAINERD@}" COFFERDAM_KUBERNETES {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
export KUBECONFIG=/run/lab/kubeconfig KUBECACHEDIR=/run/lab/cache
export PATH="$COFFERDAM_LAB/debs/usr/bin:$COFFERDAM_LAB/debs/usr/sbin:$COFFERDAM_LAB/kube/bin:$PATH:/usr/sbin:/sbin"
COFFERDAM_LAB_HELPER=local/helper:$(sha256sum <"$here/../../../dist/cofferdam-helper" | cut -c-12)
export COFFERDAM_LAB_HELPER

if [[ $$ != 1 && -n ${COFFERDAM_LAB_NODE:-} ]]; then
  [[ $(ctr -n k8s.io images list --quiet) == *"$COFFERDAM_LAB_HELPER"* ]] || "$here/node-images.sh" helper >/dev/null
  exec "$@"
fi
export COFFERDAM_LAB_NODE=10.77.0.1
if [[ $$ != 1 ]]; then
  # The lock lasts as long as the node that it stands for.
  if [[ -e $kept ]] && ! flock --shared --nonblock "$kept" true; then
    read -r first _ <"/proc/$(<"$kept")/task/$(<"$kept")/children" || true
    nsenter --target "$first" "${namespaces[@]}" sh -c 'until [ -e /run/lab/ready ]; do sleep 0.5; done'
    exec nsenter --target "$first" "${namespaces[@]}" env --chdir "$PWD" bash "$0" "${@:-true}"
  fi
  if [[ $# == 0 ]]; then exec 9>>"$kept" && flock --wait 5 9 && echo $$ >"$kept"; fi
  exec unshare "${namespaces[@]}" --fork --kill-child=TERM --mount-proc bash "$0" "$@"
fi
caller=$PWD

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

# The daemons collect their garbage less often.
export GOGC=400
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

# In place of kube-proxy, for the one Service that a pod needs.
nft "table ip services { chain api { type nat hook prerouting priority dstnat; ip daddr 10.78.0.1 tcp dport 443 dnat to $COFFERDAM_LAB_NODE:6443; }; }"
mkdir cni
cp "$here/node-runsc.sh" runsc
echo '{"cniVersion":"0.4.0","name":"lab","plugins":[{"type":"ptp","ipam":{"type":"host-local","subnet":"10.79.0.0/24","routes":[{"dst":"10.77.0.0/24"},{"dst":"10.78.0.0/24"}]}}]}' >cni/lab.conflist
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
options = { BinaryName = "/run/lab/runsc" }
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
volumeStatsAggPeriod: 3s
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
# Without cgroupsPerQOS, a kubelet that may resize pods crashes on one that has limits.
featureGates: { KubeletInUserNamespace: true, InPlacePodVerticalScaling: false }
CONFIG
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip $COFFERDAM_LAB_NODE >kubelet.log 2>&1 &
kubelet=$! && disown
kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false >scheduler.log 2>&1 &
kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --flex-volume-plugin-dir=/run/lab/flex \
  --service-account-private-key-file=accounts.key --root-ca-file=certs/apiserver.crt >controllers.log 2>&1 &
node "$here/node-policies.mjs" >policies.log 2>&1 &
await "kubectl wait --for=condition=Ready node/node1 && kubectl get serviceaccount default"
kubectl create -f - >/dev/null <<<'{"apiVersion":"node.k8s.io/v1","kind":"RuntimeClass","metadata":{"name":"gvisor"},"handler":"runsc"}'
touch ready
unset GOGC
cd "$caller"
[[ $# != 0 ]] || set -- sleep infinity
"$@" <&0 &
wait $!
