"""Checks too heavy for `make test`. Each file has a script in hack/interop that sets it up; `make interop` runs them."""

from tests.cluster.conftest import _shared_lab, cluster, lab, new_lab

__all__ = ["_shared_lab", "cluster", "lab", "new_lab"]
