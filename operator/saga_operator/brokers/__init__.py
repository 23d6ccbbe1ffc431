"""NATS and Kafka, behind one interface."""
