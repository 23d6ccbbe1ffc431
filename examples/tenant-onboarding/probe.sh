#!/bin/sh
# probe.sh TENANT: its namespace, its quota and its access.
set -eu
kubectl get namespace "tenant-$1" --ignore-not-found -o name
kubectl get resourcequotas,rolebindings -n "tenant-$1" -o name
