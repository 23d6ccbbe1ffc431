#!/bin/sh
# Each version's settings, and what each Deployment runs.
exec kubectl get configmaps,deployments -n "$SAGA_NAMESPACE" -o jsonpath='{range .items[*]}{.kind} {.metadata.name}: {.data.discount}{.spec.template.spec.containers[*].image} {.spec.template.spec.volumes[*].configMap.name} {.status.updatedReplicas}{"\n"}{end}'
