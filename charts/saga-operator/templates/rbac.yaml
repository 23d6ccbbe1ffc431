{{- define "saga.operatorRules" -}}
- {apiGroups: [sagaoperator.dev], resources: [sagadefinitions, stepdefinitions, sagaconnections, sagaactions], verbs: [get, list, watch]}
- {apiGroups: [sagaoperator.dev], resources: [sagaevents], verbs: [get, list, watch, create, delete]}
- {apiGroups: [sagaoperator.dev], resources: [sagaruns], verbs: [get, list, watch, create, patch, delete]}
- apiGroups: [sagaoperator.dev]
  resources:
    [sagadefinitions/status, stepdefinitions/status, sagaconnections/status, sagaruns/status, sagaevents/status, sagaactions/status]
  verbs: [update]
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
# To read a step's result, and to stop it.
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
# Large outputs; the targets of HTTP steps; whether the namespace is being deleted.
- {apiGroups: [""], resources: [pods/log, services, namespaces], verbs: [get]}
# To see that what a compensation needs is there. A Secret is not read: it is created as a dry run, which conflicts.
- {apiGroups: [""], resources: [serviceaccounts, configmaps, persistentvolumeclaims], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
# To learn why a pod does not start, and to warn of a FAILED run.
- {apiGroups: [""], resources: [events], verbs: [list, create]}
# Frozen plans.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [get, list, create, patch, delete]}
# Locks and schedules.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update, delete]}
{{- /* `helm upgrade --reuse-values` brings no value that the last release lacked. */}}
{{- if dig "impersonate" true (.Values.kubernetes | default dict) }}
# Kubernetes steps act as a ServiceAccount of the run's namespace.
- {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
{{- end }}
{{- end }}

{{- define "saga.leaderRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .Release.Name | quote }}], verbs: [get, update]}
{{- end }}

{{- define "saga.keyRules" -}}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ print .Release.Name "-keys" | quote }}], verbs: [get, patch]}
{{- end }}

{{- define "saga.secretRules" -}}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}

{{/* A role and its binding to the operator. Takes (list $ NAME_SUFFIX RULES NAMESPACE); no namespace means all. */}}
{{- define "saga.grant" }}
{{- include "saga.grantTo" (append . "") }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "saga.metadata" (list . "" "operator") | nindent 2 }}
{{- include "saga.grant" (list . "-leader" "saga.leaderRules" .Release.Namespace) }}
{{- include "saga.grant" (list . "-keys" "saga.keyRules" .Release.Namespace) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "saga.grant" (list $ "" "saga.operatorRules" .) }}
{{- end }}
{{- range .Values.http.secretNamespaces }}
{{- if and $.Values.namespaces (not (has . $.Values.namespaces)) }}
{{- fail (printf "http.secretNamespaces holds %q, which is not in namespaces" .) }}
{{- end }}
{{- include "saga.grant" (list $ "-secrets" "saga.secretRules" .) }}
{{- end }}
