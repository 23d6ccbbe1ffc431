"""From a broker's messages to stored SagaEvents."""
