import json

import pytest

from saga_operator.api.crds import RESOURCES, crd

# Client-side apply keeps a copy of the object in an annotation.
ANNOTATIONS = 256 * 1024


@pytest.mark.parametrize("resource", RESOURCES, ids=lambda resource: resource.kind)
def test_a_crd_is_small_enough_for_kubectl_apply(resource):
    text = json.dumps(crd(resource), separators=(",", ":"))
    # Go writes each of these as six characters.
    assert len(text) + 5 * sum(map(text.count, "<>&")) < ANNOTATIONS * 0.95


def test_kubectl_explain_describes_every_field_of_a_step_and_of_its_executors():
    sagas = next(resource for resource in RESOURCES if resource.kind == "SagaDefinition")
    spec = crd(sagas)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    step = spec["properties"]["steps"]["items"]["properties"]
    for fields in (step, *(step[name]["properties"] for name in ("http", "job", "kubernetes", "compensation"))):
        assert all(field["description"] for field in fields.values())
