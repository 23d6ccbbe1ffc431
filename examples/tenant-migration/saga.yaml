# Moves orders.total (a decimal) to orders.total_cents (an integer) in every tenant's database.
apiVersion: sagaoperator.dev/v1alpha1
kind: SagaDefinition
metadata: {name: total-cents-v2}
spec:
  name: total-cents
  version: "2"
  input_schema:
    type: object
    required: [tenants]
    properties:
      tenants: # the first is the canary
        type: array
        minItems: 1
        uniqueItems: true
        items: {type: string, pattern: "^[a-z][a-z0-9]*$"}
  # Give every saga that changes these databases the same key.
  lock: {value: tenant-databases}
  defaults:
    job:
      image: localhost/tenant-migration:dev
      # A pod gets one tenant's credentials, and input can name no other kind of Secret.
      env_from_secret: {cel: "'tenant-db-' + item", allow: [tenant-db-]}
      container:
        resources: {requests: {cpu: 50m, memory: 32Mi}, limits: {memory: 128Mi}}
        securityContext:
          {runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false,
           capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
  steps:
    - id: waves # the canary alone, and then the rest
      kind: for_each
      items: {cel: "[input.tenants.slice(0, 1), input.tenants.slice(1, size(input.tenants))]"}
      parallelism: 1
      steps:
        - id: tenants
          kind: for_each
          items: {from: $.item}
          parallelism: 2
          steps:
            - id: expand
              job: {command: [migrate, expand]}
              retry: {attempts: 10} # a busy table makes it time out on its lock
              compensation:
                job: {command: [migrate, undo-expand]}
                retry: {attempts: 10}
            - id: backfill
              job: {command: [migrate, backfill]}
              timeout: 2h
              retry: {attempts: 10}
              compensation: {none: "it only fills and constrains the new column, which the undo of expand drops"}

    - id: old-column-unused
      kind: approval
      prompt: >-
        Drop orders.total in $[[ size(input.tenants) ]] databases, for good? Both columns work now.
        Approve once no running code uses the old one; reject, or say nothing, to go back.
      timeout: 3d
      pivot: true

    - id: drop
      kind: for_each
      items: {from: $.input.tenants}
      parallelism: 2
      steps:
        - id: contract
          job: {command: [migrate, contract]}
          retry: {attempts: 10}
          verify:
            job: {command: [migrate, verify-contract]}
            happened: {cel: "output.state == 'contracted'"}
