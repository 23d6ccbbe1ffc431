#!/usr/bin/env bash
# Runs the cluster tests inside `cluster.sh exec`: cluster_tests.sh [FILE...] [PYTEST_ARGUMENT...]
# Those that disturb the whole cluster go first, one at a time.
. "$(dirname "$0")/env.sh"
cd "$ROOT"

version=$(kubectl version | sed -n 's/^Server Version: v//p')
case $version in
  "$KUBERNETES".*) say "Kubernetes $version" ;;
  *) die "The cluster runs Kubernetes $version, not $KUBERNETES" ;;
esac

# 5 means that no test was chosen, which is right for one of the two but not for both.
together=0 alone=0
pytest -q -o testpaths=tests/cluster --durations 10 "$@" -n 0 -m disruptive || alone=$?
[ $alone = 0 ] || [ $alone = 1 ] || [ $alone = 5 ] || exit $alone
pytest -q -o testpaths=tests/cluster -n 6 --dist worksteal --durations 25 "$@" -m 'not disruptive' || together=$?
case $together$alone in 00 | 05 | 50) ;; *) exit 1 ;; esac
