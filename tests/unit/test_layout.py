"""The repository's own files."""

import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.lab import CHART, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def pins(lock):
    lines = [Requirement(line) for line in (ROOT / lock).read_text().splitlines()]
    return {(line.name, str(line.specifier).removeprefix("==")) for line in lines}


def with_extras(wanted):
    for requirement in map(Requirement, wanted):
        if requirement.name != PROJECT["name"]:
            yield requirement
        for extra in requirement.extras if requirement.name == PROJECT["name"] else ():
            yield from with_extras(PROJECT["optional-dependencies"][extra])


def test_the_source_root_does_not_shadow_the_standard_library():
    assert not (ROOT / "operator/__init__.py").exists()


def test_the_chart_and_the_package_have_one_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == PROJECT["version"]


@pytest.mark.parametrize(
    ("lock", "wanted"),
    [("requirements.txt", PROJECT["dependencies"]), ("requirements-dev.txt", PROJECT["optional-dependencies"]["dev"])],
)
def test_the_locks_meet_pyproject(lock, wanted):
    for requirement in with_extras(wanted):
        versions = [version for name, version in pins(lock) if name == canonicalize_name(requirement.name)]
        assert versions, f"{lock} lacks {requirement}; run `make lock`"
        assert all(version in requirement.specifier for version in versions), f"{requirement}: run `make lock`"


def test_the_image_has_the_versions_that_are_tested():
    assert pins("requirements.txt") <= pins("requirements-dev.txt")
