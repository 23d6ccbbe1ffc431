{{- if .Values.policies.actions }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-actions
  labels: {{- include "saga.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # The CRD makes an action's spec immutable.
    resourceRules:
      - {apiGroups: [sagaoperator.dev], apiVersions: ["*"], operations: [CREATE], resources: [sagaactions]}
  validations:
    - expression: >-
        authorizer.group('sagaoperator.dev').resource('sagaruns').namespace(request.namespace)
        .name(object.spec.run).check(object.spec.action).allowed()
      messageExpression: >-
        request.userInfo.username + ' lacks the RBAC verb "' + object.spec.action + '" on sagarun ' + object.spec.run
      reason: Forbidden
    - expression: >-
        object.spec.by == request.userInfo.username
        || {{ include "saga.isUi" . }}
      messageExpression: >-
        'spec.by must be your own user name, "' + request.userInfo.username + '"'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-actions
  labels: {{- include "saga.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-actions
  validationActions: [Deny]
  {{- include "saga.served" . | indent 2 }}
{{- end }}
