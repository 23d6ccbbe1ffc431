#!/bin/sh
# probe.sh TENANT: whether each thing is there. It needs GITEA_URL, GITEA_TOKEN, VAULT_ADDR and VAULT_TOKEN.
set -eu
ask() {
  status=$(printf 'Authorization: Bearer %s' "$1" | curl -sS -H @- -o /dev/null -w '%{http_code}' "$2")
  echo "$2: $status"
}
ask "$GITEA_TOKEN" "$GITEA_URL/api/v1/users/$1"
ask "$GITEA_TOKEN" "$GITEA_URL/api/v1/repos/$1/app"
ask "$VAULT_TOKEN" "$VAULT_ADDR/v1/sys/mounts/tenants/$1"
ask "$VAULT_TOKEN" "$VAULT_ADDR/v1/tenants/$1/gitea"
kubectl get secret -n "$SAGA_NAMESPACE" "tenant-$1" --ignore-not-found -o name
