#!/usr/bin/env bash
# `saga test` of the examples that take longest.
set -eu
exec hack/throwaway.sh pytest -q -n 4 tests/interop/test_examples.py "$@"
