#!/bin/sh
exec "$(dirname "$0")/../order-fulfillment/probe.sh" "$@"
