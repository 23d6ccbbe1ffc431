{{- define "saga.uiRules" -}}
- {apiGroups: [sagaoperator.dev], resources: [sagadefinitions, stepdefinitions], verbs: [list, watch]}
- {apiGroups: [sagaoperator.dev], resources: [sagaactions], verbs: [list, watch, create]}
- {apiGroups: [sagaoperator.dev], resources: [sagaruns], verbs: [get, list, watch, create]}
# It asks whether the person has the verb. The policies let it name them in `by` and `started_by`.
- apiGroups: [sagaoperator.dev]
  resources: [sagaruns]
  verbs: [cancel, undo, retry, skip, abandon, approve, reject]
# A run's frozen plan.
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
# A step's log.
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}

{{- define "saga.reviewRules" -}}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- if (.Values.ui | default dict).enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "saga.metadata" (list . "-ui" "ui") | nindent 2 }}
{{- include "saga.grantTo" (list . "-ui-reviews" "saga.reviewRules" "" "-ui") }}
{{- range .Values.namespaces | default (list "") }}
{{- include "saga.grantTo" (list $ "-ui" "saga.uiRules" . "-ui") }}
{{- end }}
{{- end }}
