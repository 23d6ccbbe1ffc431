{{/* A ClusterRole up to its rules. Takes (list $ NAME BUILT_IN_ROLE...). */}}
{{- define "saga.role" -}}
{{- $root := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $root.Release.Name }}-{{ index . 1 }}
  labels:
    {{- include "saga.labels" $root | nindent 4 }}
    {{- if $root.Values.roles.aggregate }}
    {{- range rest (rest .) }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
    {{- end }}
{{- end }}

{{- define "saga.readRules" -}}
- apiGroups: [sagaoperator.dev]
  resources: [sagadefinitions, stepdefinitions, sagaconnections, sagaruns, sagaevents, sagaactions]
  verbs: [get, list, watch]
# A run's frozen plan.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
{{- end }}

{{- if .Values.roles.install }}
{{ include "saga.role" (list . "viewer" "view" "edit" "admin") }}
rules:
  {{- include "saga.readRules" . | nindent 2 }}
---
{{ include "saga.role" (list . "author" "edit" "admin") }}
rules:
  {{- include "saga.readRules" . | nindent 2 }}
  - apiGroups: [sagaoperator.dev]
    resources: [sagadefinitions, stepdefinitions, sagaconnections]
    verbs: [create, update, patch, delete, deletecollection]
---
{{ include "saga.role" (list . "runner" "edit" "admin") }}
rules:
  {{- include "saga.readRules" . | nindent 2 }}
  - apiGroups: [sagaoperator.dev]
    resources: [sagaruns, sagaevents, sagaactions]
    verbs: [create, update, patch, delete, deletecollection]
  - {apiGroups: [sagaoperator.dev], resources: [sagaruns], verbs: [cancel, undo, retry, skip, abandon]}
---
# Not part of `edit`, so that those who start a run need not be those who approve it.
{{ include "saga.role" (list . "approver" "admin") }}
rules:
  {{- include "saga.readRules" . | nindent 2 }}
  - {apiGroups: [sagaoperator.dev], resources: [sagaactions], verbs: [create]}
  - {apiGroups: [sagaoperator.dev], resources: [sagaruns], verbs: [approve, reject]}
---
# Not part of `edit`: in a namespace that is labelled for tests, it causes faults and passes approvals.
{{ include "saga.role" (list . "tester" "admin") }}
rules:
  {{- include "saga.readRules" . | nindent 2 }}
  - {apiGroups: [sagaoperator.dev], resources: [sagaruns], verbs: [create, patch, delete, test, abandon]}
  - {apiGroups: [sagaoperator.dev], resources: [sagaactions], verbs: [create, delete]}
  # The log of a step that fails.
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get, list]}
---
# For a service that sends events.
{{ include "saga.role" (list . "sender") }}
rules:
  - {apiGroups: [sagaoperator.dev], resources: [sagaevents], verbs: [create]}
{{- end }}
