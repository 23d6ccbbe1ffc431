{{- /* `helm upgrade --reuse-values` brings no value that the last release lacked. */}}
{{- if (.Values.ui | default dict).enabled }}
{{- $ui := .Values.ui }}
{{- if not (hasKey $ui "replicas") }}
{{- fail "the values of ui are missing: upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
{{- range $name, $value := dict "ui.url" $ui.url "ui.secretName" $ui.secretName "ui.oidc.issuer" $ui.oidc.issuer "ui.oidc.clientId" $ui.oidc.clientId }}
{{- if not $value }}{{ fail (printf "ui.enabled needs %s: the UI serves nobody who has not signed in" $name) }}{{ end }}
{{- end }}
{{- if not (regexMatch `^(https://|http://(localhost|[^/]+\.localhost|127\.0\.0\.1)(:|/|$))` $ui.url) }}
{{- fail "ui.url must be https://, or anyone on the way could take a session" }}
{{- end }}
{{- $tls := $ui.tls.secretName }}
{{- $scheme := ternary "http" "https" (empty $tls) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "saga.metadata" (list . "-ui" "ui") | nindent 2 }}
spec:
  replicas: {{ $ui.replicas }}
  selector:
    matchLabels: {{- include "saga.selector" (list . "ui") | nindent 6 }}
  template:
    {{- include "saga.pod" (list . "ui") | nindent 4 }}
      serviceAccountName: {{ .Release.Name }}-ui
      containers:
        - name: ui
          {{- include "saga.container" . | nindent 10 }}
          args:
            - ui
            - --listen=:8080
            {{- $flags := dict "url" $ui.url "session-lifetime" $ui.sessionLifetime }}
            {{- range $field := list "issuer" "clientId" "usernameClaim" "usernamePrefix" "groupsClaim" "groupsPrefix" }}
            {{- $_ := set $flags (print "oidc-" (kebabcase $field)) (get $ui.oidc $field) }}
            {{- end }}
            {{- range $flag, $value := $flags }}
            {{- /* Kubernetes expands $(NAME) and $$ in arguments. */}}
            - {{ print "--" $flag "=" $value | replace "$" "$$" | quote }}
            {{- end }}
            {{- range concat (list "openid") $ui.oidc.scopes | uniq }}
            - {{ print "--oidc-scope=" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- range .Values.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- if $ui.oidc.caConfigMap }}
            - --oidc-ca=/oidc/ca.crt
            {{- end }}
            {{- if $tls }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
          env:
            - name: SAGA_UI_SESSION_KEY
              valueFrom: {secretKeyRef: {name: {{ $ui.secretName | quote }}, key: session-key}}
            - name: SAGA_UI_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: {{ $ui.secretName | quote }}, key: client-secret, optional: true}}
            {{- with (.Values.archive | default dict).secretName }}
            - name: SAGA_ARCHIVE
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: dsn}}
            {{- end }}
            {{- with $ui.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: web, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: web, scheme: {{ upper $scheme }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: web, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: web, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $ui.resources | nindent 12 }}
          {{- $mounts := $ui.extraVolumeMounts }}
          {{- $volumes := $ui.extraVolumes }}
          {{- with $tls }}
          {{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/tls" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" .)) }}
          {{- end }}
          {{- with $ui.oidc.caConfigMap }}
          {{- $mounts = append $mounts (dict "name" "oidc" "mountPath" "/oidc" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "oidc" "configMap" (dict "name" .)) }}
          {{- end }}
      {{- if $volumes }}
          volumeMounts: {{- toYaml $mounts | nindent 12 }}
      volumes: {{- toYaml $volumes | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "saga.metadata" (list . "-ui" "ui") | nindent 2 }}
  {{- with $ui.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $ui.service.type }}
  selector: {{- include "saga.selector" (list . "ui") | nindent 4 }}
  ports:
    - {name: {{ $scheme }}, port: {{ $ui.service.port | default (ternary 80 443 (empty $tls)) }}, targetPort: web}
{{- end }}
