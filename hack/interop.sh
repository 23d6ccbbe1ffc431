#!/usr/bin/env bash
# The checks that are too heavy for `make test`: interop.sh [CHECK [PYTEST_ARGUMENT...]]
#
# A check is a file hack/interop/CHECK.sh. It installs what it needs, starts a cluster of its own, and passes its
# arguments to pytest. With no CHECK all are run, and one that fails does not stop the rest.
. "$(dirname "$0")/env.sh"
cd "$ROOT"

checks=$(for file in hack/interop/*.sh; do basename "$file" .sh; done)
if [ $# != 0 ]; then
  [ -f "hack/interop/$1.sh" ] || die "There is no check '$1'. The checks are:" "$checks"
  checks=$1; shift
fi

failed=''
trap 'exit 130' INT
for check in $checks; do
  say "Check $check"
  "hack/interop/$check.sh" "$@" || failed="$failed $check"
done
[ -z "$failed" ] || die "Failed:$failed"
say "Every check passed"
