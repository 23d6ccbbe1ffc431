"""The examples whose `saga test` takes longest: each of its cases starts pods, or waits for a namespace to go."""

import json
import shutil

import pytest

from tests.support.examples import EXAMPLES
from tests.support.lab import unique
from tests.support.shelf import all_cases, example_test


@pytest.mark.parametrize(
    ("example", "words", "steps"),
    [
        ("compensated", "-i city=Lisbon -i price=900", "book-flight book-hotel charge-card"),
        ("gitops", "", "migrate switch"),
        ("fan-out", "-i release=v2", "rollout-region/deploy"),
    ],
)
def test_those_that_only_print(new_lab, example, words, steps):
    expected = all_cases(nested=[steps]) if "/" in steps else all_cases(*steps.split())
    assert example_test(new_lab(), example, *words.split()).passed == expected


def test_tenant_onboarding(new_lab, tmp_path):
    lab, tenant = new_lab(), unique("acme")
    shutil.copytree(EXAMPLES / "tenant-onboarding", tmp_path / "example")
    (tmp_path / "kustomization.yaml").write_text(json.dumps({"namespace": lab.namespace, "resources": ["example"]}))
    lab.kubectl("apply", "-k", tmp_path)
    try:
        done = example_test(lab, "tenant-onboarding", "-i", f"tenant={tenant}", of=tenant)
    finally:
        lab.kubectl("delete", "-k", tmp_path)
    assert done.passed == all_cases("namespace", "quota", "access")
