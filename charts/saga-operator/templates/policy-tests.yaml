{{- if dig "tests" true .Values.policies }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-tests
  labels: {{- include "saga.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # The CRD makes a run's spec immutable.
    resourceRules:
      - {apiGroups: [sagaoperator.dev], apiVersions: ["*"], operations: [CREATE], resources: [sagaruns]}
  matchConditions:
    - {name: is-a-test, expression: "'test' in object.spec"}
  validations:
    - expression: >-
        authorizer.group('sagaoperator.dev').resource('sagaruns').namespace(request.namespace).check('test').allowed()
      messageExpression: >-
        request.userInfo.username + ' lacks the RBAC verb "test" on sagaruns in ' + request.namespace
      reason: Forbidden
    - expression: >-
        !('definitions' in object.spec.test) || authorizer.group('sagaoperator.dev').resource('sagadefinitions')
        .namespace(request.namespace).check('create').allowed()
      messageExpression: >-
        request.userInfo.username + ' may not create sagadefinitions in ' + request.namespace
        + ', and so may test only those that are applied there'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-tests
  labels: {{- include "saga.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-tests
  validationActions: [Deny]
  {{- include "saga.served" . | indent 2 }}
{{- end }}
