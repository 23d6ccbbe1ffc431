"""Examples pass `saga test`: these here, the slowest in tests/interop, and the others in their own files."""

from tests.support.examples import EXAMPLES
from tests.support.shelf import all_cases, example_test


def test_hello(new_lab):
    assert example_test(new_lab(), "hello", "-i", "name=Ada").passed == all_cases("create-account")


def test_release(new_lab):
    lab = new_lab()
    lab.kubectl("apply", "-f", EXAMPLES / "release")
    lab.kubectl("wait", "--for=condition=Available", "deployments", "--all", "--timeout=2m")
    done = example_test(lab, "release", "-i", "version=v2", "-i", "image=localhost/busybox:lab", "-i", "discount=10")
    assert done.passed == all_cases("configure", "roll-out")


def test_every_example_has_a_probe():
    assert [
        folder.name for folder in EXAMPLES.iterdir() if folder.is_dir() and not (folder / "probe.sh").exists()
    ] == []
