apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop
resources: [../order-fulfillment, nats.yaml, saga.yaml]
patches:
  - target: {kind: Deployment, name: stock|payments|orders}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: NATS_URL, value: "nats://nats:4222"}}
