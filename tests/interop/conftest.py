"""Checks too heavy for `make test`. `make interop` runs each file through its script in hack/interop."""

from tests.cluster.conftest import _shared_lab, cluster, lab, new_lab

__all__ = ["_shared_lab", "cluster", "lab", "new_lab"]
