"""Commands through NATS or Kafka."""
