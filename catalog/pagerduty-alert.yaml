apiVersion: sagaoperator.dev/v1alpha1
kind: StepDefinition
metadata: {name: pagerduty-alert}
spec:
  version: "1"
  description: Triggers a PagerDuty alert, through the connection pagerduty. The undo resolves it.
  input_schema:
    type: object
    required: [routing_key, summary]
    additionalProperties: false
    properties:
      routing_key: {type: string, minLength: 1}
      summary: {type: string, minLength: 1}
      severity: {enum: [critical, error, warning, info], default: error}
      details: {type: object, default: {}}
      resolved: {type: boolean, default: false}
  with:
    # For notify. A step gives its own.
    summary:
      cel: >-
        '%s/%s %s: %s'.format([run.namespace, run.name,
        run.at == 'approval' ? 'needs approval' : run.child != '' ? 'has a failed child' : run.at, run.message])
  http:
    connection: pagerduty
    path: /enqueue
    body:
      template:
        routing_key: &key $[[ step.input.routing_key.trim() ]]
        event_action: "$[[ step.input.resolved ? 'resolve' : 'trigger' ]]"
        # The same for every attempt, so one that is sent twice opens one alert.
        dedup_key: &alert $[[ saga.trace_id ]]/$[[ step.id ]]
        links: "$[[ has(run.url) ? [{'href': run.url, 'text': 'Open the run'}] : [] ]]"
        payload:
          summary: $[[ step.input.summary.substring(0, math.least(size(step.input.summary), 1024)) ]]
          source: $[[ run.namespace ]]/$[[ run.name ]]
          severity: $[[ step.input.severity ]]
          custom_details: $[[ step.input.details ]]
  succeeded: &taken
    cel: result.data.?status.orValue('') == 'success'
    message: PagerDuty did not take the event
  output:
    dedup_key: {template: *alert}
  compensation:
    http:
      connection: pagerduty
      path: /enqueue
      body:
        template: {routing_key: *key, event_action: resolve, dedup_key: *alert}
    succeeded: *taken
