#!/bin/sh
# probe.sh [URL...]: the three services' books, through the API server or else from those addresses.
set -eu
[ $# = 0 ] || exec curl -fsS -w '\n' "$@"
for service in stock payments orders; do
  kubectl get --raw "/api/v1/namespaces/$SAGA_NAMESPACE/services/$service:80/proxy/"
  echo
done
