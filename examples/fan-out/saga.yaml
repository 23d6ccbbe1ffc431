# One child saga for each region, side by side, and a step that reads their results.
# The steps only print what they would do.
#
#   kubectl apply -f examples/fan-out
#   saga run rollout --input release=v2 --watch
#   saga test examples/fan-out --input release=v2 --probe examples/fan-out/probe.sh
apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata:
  name: rollout-region
spec:
  version: "1.0.0"
  child_only: true
  steps:
    - id: deploy
      with:
        region: {from: $.input.region}
        release: {from: $.input.release}
      job:
        image: "busybox:stable"
        script: |
          printf 'deployed %s to %s\n' "$SAGA_IN_RELEASE" "$SAGA_IN_REGION"
          printf '{"host": "%s.example.com"}' "$SAGA_IN_REGION" > "$SAGA_OUTPUT"
      compensation:
        job:
          script: echo "rolled back $SAGA_IN_REGION"
---
apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata:
  name: rollout
spec:
  version: "1.0.0"
  input_schema:
    type: object
    required: [release]
    properties:
      release: {type: string}
  defaults:
    job: {image: "busybox:stable"}
  steps:
    - id: plan
      kind: reason
      job:
        script: |
          echo '{"regions": [{"id": "eu"}, {"id": "us"}, {"id": "asia"}]}' > "$SAGA_OUTPUT"

    - id: regions
      kind: spawn_sagas
      spawn:
        saga_name: rollout-region
        saga_version: "1.0.0"
        items_from: $.steps.plan.output.data.regions
        input:
          region: {from: $.item.id}
          release: {from: $.input.release}
        result_from: $.steps.deploy.output.data

    # If one region fails, the others are rolled back.
    - id: all-regions
      kind: join_sagas
      join: {spawn_step_id: regions, min_success: all}

    - id: report
      kind: reason
      with:
        hosts: {from: "$.steps.all-regions.output.data.children[*].output.host"}
      job:
        script: echo "serving on $SAGA_IN_HOSTS"
  output:
    hosts: {from: "$.steps.all-regions.output.data.children[*].output.host"}
