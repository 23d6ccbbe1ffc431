#!/usr/bin/env bash
# Every check. The quickest go first, while the image is built.
. "$(dirname "$0")/env.sh"
cd "$ROOT"

BEGUN=$(date +%s)

timed() {
  local started status=0; started=$(date +%s)
  say "$*"
  "$@" || status=$?
  say "Exit $status after $(($(date +%s) - started)) s"
  return $status
}

if [ "${1:-}" = --in-cluster ]; then
  timed hack/cluster_tests.sh
  timed python -m tests.chaos --runs 40
  exit
fi

must_be_linux
# The cluster is written in Go, and its collector's CPU is what the tests wait for.
export GOGC=300 GOMEMLIMIT=3GiB
hack/tools.sh cluster lint test
hack/image.sh --no-load . &
# A failed check does not leave the build running behind it.
trap wait EXIT
timed make --no-print-directory lint
wait $!
# These fill the cores while the first cluster tests, which run alone, mostly wait.
LOG=$(mktemp)
timed nice make --no-print-directory unit simulate SEEDS=2000 >"$LOG" 2>&1 &
failed=0
hack/throwaway.sh --image hack/test.sh --in-cluster || failed=1
wait $! || failed=1
cat "$LOG"
rm "$LOG"
[ $failed = 0 ] || die "A check has failed; see above"
say "All checks passed in $(($(date +%s) - BEGUN)) s"
