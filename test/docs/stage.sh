# Comes before each example's script. It runs in a network of its own, so the ports of the manual are free, and no name
# or address in it can lead anywhere.
set -eEuo pipefail
exec 2>&1
trap 'echo "failed with $?: $BASH_COMMAND"' ERR
trap 'set +e; trap - ERR; jobs=$(jobs -p); if [[ $jobs ]]; then cofferdam kill --all; kill $jobs; wait; fi &>/dev/null' EXIT
busybox ip link set lo up

# Waits for a condition, and gives up if the last background job has ended.
await() { until "$@" &>/dev/null; do kill -0 $!; sleep 0.2; done; }
listens() { printf -v port %04X "$1"; grep -q ":$port 00000000:0000 0A" /proc/net/tcp; }
is_live() { grep -qs '"type":"exec"' "$COFFERDAM_HOME"/runs/*/events.jsonl; }
is_held() { grep -qs '"decision":"ask"' "$COFFERDAM_HOME"/runs/*/events.jsonl; }
field() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p" | sed -n 1p; }

# Starts a run that goes on, and names it in RUN.
live() {
  cofferdam run --profile trusted "$@" -- sleep 600 &
  await is_live
  RUN=$(ls "$COFFERDAM_HOME/runs")
}

# Starts a server on the container tier, and points clients at it.
serve() {
  export COFFERDAM_API_KEY=e2b_0123456789012345678901234567890123456789
  export E2B_API_URL=http://127.0.0.1:7420 E2B_SANDBOX_URL=http://127.0.0.1:7420 E2B_API_KEY=$COFFERDAM_API_KEY
  export COFFERDAM_SERVER=$E2B_API_URL
  cofferdam serve --profile trusted "$@" &
  await listens 7420
}

# Serves a directory of the home over HTTP.
web() {
  busybox httpd -f -p "127.0.0.1:$1" -h "$HOME/${2:-}" &
  await listens "$1"
}
