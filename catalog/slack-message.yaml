apiVersion: sagaoperator.dev/v1alpha1
kind: StepDefinition
metadata: {name: slack-message}
spec:
  version: "1"
  description: Posts plain text to a Slack channel, through the connection slack.
  input_schema:
    type: object
    required: [channel, text]
    additionalProperties: false
    properties:
      channel: {type: string, minLength: 1}
      text: {type: string, minLength: 1, maxLength: 40000}
  with:
    # For notify. A step gives its own.
    text:
      cel: >-
        '%s/%s %s: %s'.format([run.namespace, run.name,
        run.at == 'approval' ? 'needs approval' : run.child != '' ? 'has a failed child' : run.at, run.message])
        + (has(run.url) ? '\n' + run.url : '')
  http:
    connection: slack
    path: /chat.postMessage
    headers:
      Content-Type: {value: application/json; charset=utf-8}
    body:
      template:
        channel: $[[ step.input.channel ]]
        # Otherwise a <!channel> in the text would call everyone.
        text: $[[ step.input.text.replace('&', '&amp;').replace('<', '&lt;').replace('>', '&gt;') ]]
        mrkdwn: false
        unfurl_links: false
        unfurl_media: false
  # After these the message may have been posted, or the cause may pass. A notification is tried again.
  rejected:
    cel: >-
      !result.data.ok && !(result.data.error in ['internal_error', 'fatal_error', 'service_unavailable',
      'request_timeout', 'ratelimited', 'rate_limited', 'token_expired'])
    message: "Slack says $[[ result.data.error ]]"
  succeeded:
    cel: result.data.ok
    message: "Slack says $[[ result.data.error ]]"
  output:
    channel: {from: $.result.data.channel}
    ts: {from: $.result.data.ts}
  compensation: {none: a message cannot be unread}
