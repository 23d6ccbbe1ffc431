image:
  # The project is on no registry: build the Dockerfile and push it to yours.
  repository: localhost/saga-operator
  # Default: the chart's appVersion.
  tag: ""
  # sha256:...; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One is active, and the others wait for its Lease.
replicas: 2

# The namespaces to serve, with a Role in each. Empty means all, with a ClusterRole.
namespaces: []

# The most children of one spawn, up to 256.
maxChildren: 16
# How long a new run waits for its definition to be ready.
definitionWait: 1h
# How long past its grace period a pod may take to stop, before the run is FAILED.
stopBound: 5m
# How long a replica that is told to stop may wait for the answers to its requests. Keep it above every `http.timeout`.
terminationGracePeriodSeconds: 120
# How often to clean up and recheck the cache.
sweepInterval: 2m
retention:
  # The Jobs of a settled run.
  jobs: 1d
  # SagaEvents that no run can still use.
  events: 1d
  # Frozen plans that no run refers to.
  plans: 1h
# json or text.
logFormat: json

http:
  # A step's `http.url` must be one of these or below one. Services in the run's namespace need no entry.
  allowedUrls: []
  # Namespaces in which the operator may read Secrets for HTTP steps.
  secretNamespaces: []
  # Commands in flight to one service.
  requestsPerService: 64

brokers:
  # HOST:PORT of the NATS and Kafka servers that connections may reach. Services in their namespace need no entry.
  allowedServers: []

# Keeps settled runs, their children and their logs in PostgreSQL.
archive:
  # A Secret of this release's namespace, whose key `dsn` is the database's address. Empty means no archive.
  secretName: ""
  # How long a run that a `ttl` could delete stays in etcd. Empty leaves that to its `ttl`.
  after: ""

kubernetes:
  # Let the operator act as the ServiceAccounts of the namespaces that it serves. Kubernetes steps need it.
  impersonate: true

crds:
  # Turn off for every installation but one. Uninstalling never deletes them.
  install: true

roles:
  # ClusterRoles to bind people to: <release>-viewer, -author, -runner, -approver, -tester and -sender.
  install: true
  # Add them to Kubernetes' own view, edit and admin roles.
  aggregate: true

policies:
  # Pin a SagaAction's `by` to its caller, and ask for the verb of its name on the run.
  # Without it, whoever may create SagaActions may do anything to a run, under any name.
  actions: true
  # Refuse a run's `spec.trigger`, `spec.parent` and the operator's labels and annotation from whoever may not update
  # sagaruns/status. A backup tool needs that right to restore runs.
  runs: true
  # Refuse to delete a namespace that holds unsettled runs: they could not be undone. While the API server does not
  # know the SagaRun kind, as for 30 s after it starts, no namespace that is served can be deleted.
  namespaceDeletion: true
  # Refuse a run's `spec.test` from whoever lacks the verb `test`. Without it, the operator runs no `saga test`.
  tests: true

metrics:
  serviceMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Without the ServiceMonitor: the `job` label that your Prometheus gives this installation. Empty selects them all.
    job: ""
    # etcd's --quota-backend-bytes, or this installation's share of it. Stored runs and events are measured against it.
    etcdQuota: 2Gi
  dashboard:
    enabled: false

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
# Such as OTEL_EXPORTER_OTLP_ENDPOINT, which turns tracing on.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# These apply to the pods of the gateway and the UI too.
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# Takes CloudEvents over HTTP and stores them as SagaEvents, with the sender's own token.
gateway:
  enabled: false
  replicas: 2
  tls:
    # A kubernetes.io/tls Secret. Without one, tokens cross the cluster's network in the clear.
    secretName: ""
  service:
    type: ClusterIP
    # Default: 443 with TLS, else 80.
    port: 0
    annotations: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraEnv: []

# The web UI for a team. People sign in with OpenID Connect, and each has the rights that RBAC gives their name.
ui:
  enabled: false
  # Where people reach it, as https://HOST. A notification's `run.url` starts with this.
  url: ""
  # A Secret of this release's namespace, with the keys `client-secret` and `session-key` (32 random characters or more).
  secretName: ""
  # Register <url>/auth/callback with the provider.
  oidc:
    issuer: ""
    clientId: ""
    # Gitea, Dex and Okta send groups only for the scope `groups`.
    scopes: [email, profile]
    # If the API server trusts this provider too, make these four the same as its own. The prefix "-" is none.
    usernameClaim: email
    usernamePrefix: "oidc:"
    groupsClaim: groups
    groupsPrefix: "oidc:"
    # A ConfigMap whose key `ca.crt` vouches for the provider. Default: the public CAs.
    caConfigMap: ""
  # A person's name and groups are believed for this long. Their rights are asked for on every request.
  sessionLifetime: 8h
  replicas: 2
  tls:
    # A kubernetes.io/tls Secret. Without one, end TLS in front of the Service.
    secretName: ""
  service:
    type: ClusterIP
    # Default: 443 with TLS, else 80.
    port: 0
    annotations: {}
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
