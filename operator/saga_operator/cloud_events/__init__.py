"""From a CloudEvent to a stored SagaEvent, whether it comes by HTTP or through a broker."""
