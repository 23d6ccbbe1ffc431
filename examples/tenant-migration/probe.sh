#!/bin/sh
# probe.sh TENANT...: the schema of each database of demo/, and a digest of its orders.
set -eu
for tenant; do
  dump=$(kubectl exec -n "$SAGA_NAMESPACE" postgres -- pg_dump -U "$tenant" --inserts)
  # Rows move when they are updated, and \restrict has a new key each time.
  printf '%s\n' "$dump" | grep -v -e '^INSERT INTO public.orders' -e '^\\' -e '^--' -e '^$'
  printf '%s\n' "$dump" | grep '^INSERT INTO public.orders' | sort | cksum
done
