#!/usr/bin/env bash
# Installs the operator in the cluster $THROWAWAY_CLUSTER, and runs four examples. The cluster stays up.
. "$(dirname "$0")/env.sh"
cd "$ROOT"

inside() { hack/cluster.sh client "$@"; }

example() {
  echo; say "kubectl apply -f examples/$1"
  inside kubectl apply -f "examples/$1" >/dev/null
}

# run EXPECTED_END SAGA INPUT...
run() {
  local expected=$1 run end; shift
  run=$1-$(date +%H%M%S)
  say "saga run $* --watch"
  # Its exit code tells the end, which is judged below.
  inside saga run "$@" --name "$run" --watch --timeout 5m || true
  end=$(inside kubectl get sagarun "$run" -o 'jsonpath={.status.phase}')
  [ "$end" = "$expected" ] || die "$run should have ended $expected, but is '$end'. Look with \`make shell\`."
}

# shop_serves VERSION: for a moment after a rollout, the Service still leads to other pods, which refuse.
shop_serves() {
  local url="/api/v1/namespaces/default/services/web:80/proxy/cgi-bin/price?version=$1" answer
  for _ in $(seq 60); do
    if answer=$(inside kubectl get --raw "$url" 2>/dev/null); then echo; say "The shop answers $answer"; return; fi
    sleep 1
  done
  die "The shop should serve $1, but does not. Look with \`make shell\`."
}

hack/tools.sh cluster
hack/image.sh --no-load . &
trap wait EXIT
if ! hack/cluster.sh running; then
  say "Starting the cluster $THROWAWAY_CLUSTER"
  hack/cluster.sh down # what a reboot left behind
  hack/cluster.sh up
fi
wait $!
hack/image.sh . >/dev/null

say "Installing the chart"
# The tag stays the same, so it takes the annotation to restart the pods on a new image.
inside helm upgrade --install saga-operator charts/saga-operator --namespace saga-system --create-namespace \
  --set image.tag=dev,gateway.enabled=true,gateway.replicas=1 \
  --set-string "podAnnotations.image-id=$(cat "$STATE/loaded-saga-operator")" --wait --timeout 5m >/dev/null

example hello
run COMPLETED hello --input name=Ada
example compensated
run COMPENSATED trip --input city=Lisbon --input price:=1200
example fan-out
run COMPLETED rollout --input release=v2

example release
inside kubectl rollout status deployment/api deployment/web --timeout 5m >/dev/null
shop_serves v1
run COMPLETED release-shop --input version=v2 --input image=busybox:stable --input discount=10
shop_serves v2
say "v3 gives everything away. It will roll out, fail its smoke test, and be taken back."
run COMPENSATED release-shop --input version=v3 --input image=busybox:stable --input discount=100
shop_serves v2

echo; say "kubectl get sagaruns"
inside kubectl get sagaruns
cat <<EOT

The cluster is still up; your own kubeconfig is untouched.
  make ui      the web UI, with these runs; it prints the address to open
  make shell   a shell in which kubectl, helm and saga reach it
  make clean   remove it
EOT
