# A saga that completes. Its steps only print what they would do.
#
#   kubectl apply -f examples/hello
#   saga run hello --input name=Ada --watch
#   saga test examples/hello --input name=Ada --probe examples/hello/probe.sh
apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata:
  name: hello
spec:
  version: "1.0.0"
  input_schema:
    type: object
    required: [name]
    properties:
      name: {type: string}
  defaults:
    job: {image: "busybox:stable"}
  steps:
    - id: create-account
      with:
        name: {from: $.input.name}
      job:
        # The command ID is the same on every attempt, so a retry makes no second account.
        script: |
          account=$(echo "$SAGA_COMMAND_ID" | cut -c1-8)
          printf 'created account %s for %s\n' "$account" "$SAGA_IN_NAME"
          printf '{"account": "%s"}' "$account" > "$SAGA_OUTPUT"
      compensation:
        job:
          script: printf 'deleted the account of %s\n' "$SAGA_IN_NAME"

    - id: send-welcome
      with:
        account: {from: $.steps.create-account.output.data.account}
      job:
        script: echo "welcomed account $SAGA_IN_ACCOUNT"
      compensation:
        none: a message cannot be unsent
  output:
    account: {from: $.steps.create-account.output.data.account}
