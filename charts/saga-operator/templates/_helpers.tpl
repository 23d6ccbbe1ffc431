{{- define "saga.labels" -}}
app.kubernetes.io/name: saga-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "saga.selector" -}}
app.kubernetes.io/name: saga-operator
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes (list $ NAME_SUFFIX COMPONENT). */}}
{{- define "saga.metadata" -}}
{{- $root := first . -}}
name: {{ print $root.Release.Name (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "saga.labels" $root | nindent 2 }}
  app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* What the pods of all Deployments share. It ends inside `spec`. Takes (list $ COMPONENT). */}}
{{- define "saga.pod" -}}
{{- $values := (first .).Values -}}
metadata:
  labels: {{- merge (include "saga.selector" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  enableServiceLinks: false
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "saga.selector" . | nindent 10 }}
  {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $values $field }}
  {{- dict $field . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "saga.container" -}}
{{- with .Values.image -}}
image: {{ ternary (print .repository "@" .digest) (print .repository ":" (.tag | default $.Chart.AppVersion)) (ne .digest "") | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Limits an admission policy to the namespaces that this installation serves. */}}
{{- define "saga.served" -}}
{{- with .Values.namespaces }}
matchResources:
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}

{{- define "saga.gatewayPort" -}}
{{ .Values.gateway.service.port | default (ternary 443 80 (ne .Values.gateway.tls.secretName "")) }}
{{- end }}

{{/* A Kubernetes quantity, such as 1.5Gi, 512M or 1e9, in bytes. Takes (list NAME_OF_THE_VALUE QUANTITY). */}}
{{- define "saga.bytes" -}}
{{- $text := toString (last .) }}
{{- $number := regexFind `^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?` $text }}
{{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 0x400 "Mi" 0x100000 "Gi" 0x40000000 "Ti" 0x10000000000 }}
{{- $unit := trimPrefix $number $text }}
{{- if not (and $number (hasKey $units $unit)) }}
{{- fail (printf "%s must be a size such as 512Mi or 2Gi, not %q" (first .) $text) }}
{{- end }}
{{- mulf $number (get $units $unit) | printf "%.0f" }}
{{- end }}

{{/* A role and its binding. Takes (list $ NAME_SUFFIX RULES NAMESPACE ACCOUNT_SUFFIX); no namespace means all. */}}
{{- define "saga.grantTo" }}
{{- $root := first . }}
{{- $name := print $root.Release.Name (index . 1) }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 3)) }}
{{- $metadata := dict "name" $name "labels" (include "saga.labels" $root | fromYaml) }}
{{- with index . 3 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include (index . 2) $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects: [{kind: ServiceAccount, name: {{ print $root.Release.Name (last .) | quote }}, namespace: {{ $root.Release.Namespace | quote }}}]
{{- end }}

{{/*
CEL: the caller is the web UI, which signs people in itself and names them. By its name and not by an RBAC verb,
which every role with `*` would have.
*/}}
{{- define "saga.isUi" -}}
{{- if (.Values.ui | default dict).enabled -}}
request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-ui'
{{- else -}}
false
{{- end }}
{{- end }}
