#!/bin/sh
# The three services' books.
set -eu
for service in stock payments orders; do
  kubectl get --raw "/api/v1/namespaces/$SAGA_NAMESPACE/services/$service:80/proxy/"
  echo
done
