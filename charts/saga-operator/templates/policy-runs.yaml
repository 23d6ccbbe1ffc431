{{- /* The values that `helm upgrade --reuse-values` brings from an older release lack this key. */}}
{{- if dig "runs" true .Values.policies }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-runs
  labels: {{- include "saga.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Not sagaruns/status, so a run's steps cost nothing here.
    resourceRules:
      - {apiGroups: [sagaoperator.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [sagaruns]}
  variables:
    # What this request sets or changes. Removing is allowed, as `kubectl replace` does: the operator puts it back.
    - name: claimed
      expression: >-
        (oldObject == null ? ['trigger', 'parent', 'scheduled_at'].filter(name, name in object.spec)
          .map(name, 'spec.' + name) : [])
        + ['trace-id', 'parent-trace-id', 'sagaoperator.dev/displaced-from'].filter(name,
          object.metadata.?labels[?name].hasValue()
          && (oldObject == null || object.metadata.?labels[?name] != oldObject.metadata.?labels[?name])
        ).map(name, 'the label ' + name)
        + ['sagaoperator.dev/started-uid'].filter(name,
          object.metadata.?annotations[?name].hasValue()
          && (oldObject == null || object.metadata.?annotations[?name] != oldObject.metadata.?annotations[?name])
        ).map(name, 'the annotation ' + name)
    - name: input
      expression: "'%s'.format([object.spec.input])"
  validations:
    - expression: >-
        size(variables.claimed) == 0
        || authorizer.group('sagaoperator.dev').resource('sagaruns').subresource('status')
        .namespace(request.namespace).name(request.name).check('update').allowed()
      messageExpression: >-
        'only the operator may set ' + variables.claimed.join(', ')
        + '; to restore runs from a backup, ' + request.userInfo.username + ' needs the verb update on sagaruns/status'
      reason: Forbidden
    # Only when the run is made: the CRD makes the spec immutable, and anyone may apply it again as it is.
    - expression: >-
        oldObject != null || !has(object.spec.started_by) || object.spec.started_by == request.userInfo.username
        || authorizer.group('sagaoperator.dev').resource('sagaruns').subresource('status')
        .namespace(request.namespace).name(request.name).check('update').allowed()
        || {{ include "saga.isUi" . }}
      messageExpression: >-
        'spec.started_by must be your own user name, "' + request.userInfo.username + '"'
      reason: Forbidden
    # Far above what a run takes. Nearer to etcd's limit there would be no room to say so in its status.
    # Those three characters are stored as six bytes each.
    - expression: >-
        oldObject != null || !has(object.spec.input) || (size(variables.input) < 800000 && size(bytes(
          variables.input.replace('<', '123456').replace('>', '123456').replace('&', '123456')
        )) < 1200000)
      message: "INPUT_TOO_LARGE: spec.input is far over the limit of 256,000 bytes"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-runs
  labels: {{- include "saga.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-runs
  validationActions: [Deny]
  {{- include "saga.served" . | indent 2 }}
{{- end }}
