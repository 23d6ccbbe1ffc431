# What the three Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: each}
spec:
  strategy: {type: Recreate}
  template:
    spec:
      serviceAccountName: shop
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          # The operator's image has Python, aiohttp, nats-py and the CloudEvents SDK, so there is nothing to build.
          image: localhost/saga-operator:dev
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: EVENTS_URL, value: "http://saga-operator-gateway.saga-system/namespaces/$(NAMESPACE)/events"}
            - {name: TOKEN_FILE, value: /var/run/secrets/kubernetes.io/serviceaccount/token}
            - {name: DATA_DIR, value: /data}
            - {name: PORT, value: "8080"}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: app, mountPath: /app}
            - {name: data, mountPath: /data}
      volumes:
        - {name: app, configMap: {name: shop-code}}
        # The data lasts as long as the pod. A real service would claim a volume.
        - {name: data, emptyDir: {}}
