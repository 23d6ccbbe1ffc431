{{- $archive := .Values.archive | default dict }}
{{- if and $archive.after (not $archive.secretName) }}
{{- fail "archive.after needs archive.secretName" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "saga.metadata" (list . "" "operator") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "saga.selector" (list . "operator") | nindent 6 }}
  template:
    {{- include "saga.pod" (list . "operator") | nindent 4 }}
      serviceAccountName: {{ .Release.Name | quote }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds | default 120 }}
      containers:
        - name: operator
          {{- include "saga.container" . | nindent 10 }}
          args:
            - operator
            - --lease={{ .Release.Name }}
            - --key-secret={{ .Release.Name }}-keys
            - --listen=:8080
            - --log-format={{ .Values.logFormat }}
            - --max-children={{ int .Values.maxChildren }}
            - --definition-wait={{ .Values.definitionWait }}
            - --stop-bound={{ .Values.stopBound }}
            - --sweep-interval={{ .Values.sweepInterval }}
            - --job-retention={{ .Values.retention.jobs }}
            - --event-retention={{ .Values.retention.events }}
            - --plan-retention={{ .Values.retention.plans }}
            - --requests-per-service={{ int .Values.http.requestsPerService }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range .Values.http.allowedUrls }}
            {{- /* Kubernetes expands $(NAME) and $$ in arguments. */}}
            - {{ print "--allow-url=" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- range (.Values.brokers | default dict).allowedServers }}
            - {{ print "--allow-broker=" . | quote }}
            {{- end }}
            {{- with (.Values.ui | default dict).url }}
            - {{ print "--ui-url=" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- if dig "tests" true .Values.policies }}
            - --allow-tests
            {{- end }}
            {{- if $archive.secretName }}
            - --archive
            {{- end }}
            {{- with $archive.after }}
            - --archive-after={{ . }}
            {{- end }}
          {{- $env := .Values.extraEnv | default list }}
          {{- with $archive.secretName }}
          {{- $source := dict "secretKeyRef" (dict "name" . "key" "dsn") }}
          {{- $env = append $env (dict "name" "SAGA_ARCHIVE" "valueFrom" $source) }}
          {{- end }}
          {{- with $env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- with .Values.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "saga.metadata" (list . "-metrics" "operator") | nindent 2 }}
spec:
  selector: {{- include "saga.selector" (list . "operator") | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
