#!/usr/bin/env bash
# 1,000 orders each over NATS and Kafka, through kills and restarts.
set -eu
hack/tools.sh unit
SAGA_TEST_ORDERS=1000 exec hack/throwaway.sh pytest -q tests/cluster/test_brokers_outage.py "$@"
