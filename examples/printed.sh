#!/bin/sh
# For the probes of examples whose steps only print: what the run's pods say they have done, and not taken back.
# Its arguments are sed's, and turn a line into "+ THING" or "- THING".
set -eu
runs=$(kubectl get sagaruns -n "$SAGA_NAMESPACE" --no-headers \
  -o custom-columns=:.metadata.name,:.spec.parent.name,:.status.trace_id)
traces=$(echo "$runs" | awk '($1 == ENVIRON["SAGA_RUN"] || $2 == ENVIRON["SAGA_RUN"]) && $3 != "<none>" {printf "%s,", $3}')
logs=$(kubectl logs -n "$SAGA_NAMESPACE" -l "trace-id in (${traces}none)" --tail=-1)
echo "$logs" | sed -n "$@" | awk '
  {thing = substr($0, 3)} /^\+/ {done[thing]} /^-/ {undone[thing]}
  END {for (thing in done) if (!(thing in undone)) print thing}' | sort
