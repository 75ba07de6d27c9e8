#!/bin/bash
# Run by index.ts in namespaces of its own: a Kubernetes API server with RBAC and admission, until stdin closes.
# It has no node, so pods are stored and never start.
set -euo pipefail
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/lab && cd /run/lab

openssl genrsa -out accounts.key 2048 2>/dev/null
token=$(openssl rand -hex 16)
printf '%s\n' "$token,admin,1,system:masters" "nobody-$token,nobody,2" >tokens.csv
etcd --data-dir etcd --unsafe-no-fsync >etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --token-auth-file=tokens.csv \
  --authorization-mode=RBAC --allow-privileged --service-account-issuer=https://lab.test \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --endpoint-reconciler-type=none \
  --service-cluster-ip-range=198.51.100.0/24 >apiserver.log 2>&1 &
cat >"$KUBECONFIG" <<CONFIG
apiVersion: v1
kind: Config
current-context: admin
clusters: [{ name: lab, cluster: { server: "https://127.0.0.1:6443", certificate-authority: /run/lab/certs/apiserver.crt } }]
users: [{ name: admin, user: { token: "$token" } }, { name: nobody, user: { token: "nobody-$token" } }]
contexts: [{ name: admin, context: { cluster: lab, user: admin } }, { name: nobody, context: { cluster: lab, user: nobody } }]
CONFIG
timeout 100 sh -c 'until kubectl get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done' || { tail apiserver.log >&2 && exit 1; }
# No controller runs to make it.
kubectl create serviceaccount default >/dev/null
echo ready
cat >/dev/null
