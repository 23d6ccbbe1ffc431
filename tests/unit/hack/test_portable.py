"""The Makefile and the scripts on machines that the tests cannot run on: a Mac, and Docker without root."""

import re
import shutil
import socket

import pytest
import yaml

from tests.support.lab import CHART, ROOT, sh
from tests.support.scripts import program

HACK = ROOT / "hack"
LINUX_ONLY = HACK / "cluster/native.sh"


def beyond_bash_3(*scripts):
    """All that is not POSIX sh, but for `local` and pipefail."""
    found = sh("shellcheck", "--norc", "--shell=sh", "--format=gcc", *scripts, check=False)
    assert found.returncode in (0, 1), found.stderr
    # shellcheck lets this one pass.
    appending = [line for script in scripts for line in script.read_text().splitlines() if "&>>" in line]
    return appending + re.findall(r".*(?:: error: .*|\[SC3(?!040|043)\d+\])", found.stdout)


def test_the_scripts_need_nothing_that_bash_3_lacks():
    assert beyond_bash_3(*set(HACK.rglob("*.sh")) - {LINUX_ONLY}) == []


@pytest.mark.parametrize(
    "line",
    [
        "a &>>log",
        "a |& b",
        "declare -A a",
        "mapfile a",
        "case $1 in a) b ;& esac",
        "a ${1,,}",
        "a $BASHPID",
        "a ${a[@]}",
    ],
)
def test_what_bash_3_lacks_is_noticed(tmp_path, line):
    (tmp_path / "script").write_text(line)
    assert beyond_bash_3(tmp_path / "script")


def test_with_docker_the_script_for_linux_is_never_read(machine, tmp_path):
    hack = shutil.copytree(HACK, tmp_path / "hack")
    (hack / LINUX_ONLY.relative_to(HACK)).write_text("exit 99")
    # As `make demo`, `make shell` and `make clean` call it.
    steps = ["running", "down", "up", "running", "client true", "down"]
    codes = [sh(hack / "cluster.sh", *step.split(), env=machine.env, check=False).returncode for step in steps]
    assert codes == [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("old", "new"), [("NAME", "CLUSTER"), ("TOOLS", "TOOLS"), ("DRIVER", "DRIVER")])
def test_a_variable_under_its_earlier_name_is_refused(machine, old, new):
    refused = sh(HACK / "cluster.sh", "down", env=machine.env | {f"LAB_{old}": "other"}, check=False)
    assert (refused.returncode, refused.stderr) == (1, f"LAB_{old} is now THROWAWAY_{new}\n")


def test_no_recipe_needs_the_path_that_the_makefile_exports():
    targets = re.findall(r"^([a-z-]+):.*## ", (ROOT / "Makefile").read_text(), re.MULTILINE)
    recipes = sh("make", "--dry-run", "--no-print-directory", *targets, cwd=ROOT).stdout.replace("\\\n", "")
    programs = {re.sub(r"^(\w+=\S+ )*", "", line).split()[0] for line in recipes.splitlines()}
    assert ".venv/bin/ruff" in programs
    assert {program for program in programs if "/" not in program} == {"awk"}


def test_make_test_on_a_mac_says_at_once_what_can_be_run(machine):
    machine.add("uname", "echo Darwin")
    refused = sh(HACK / "test.sh", env=machine.env, check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "make lint unit" in refused.stderr


def test_with_docker_the_tests_need_no_root(machine, tmp_path, monkeypatch):
    machine.add("uname", "echo Linux")
    installed = "promtool nats-server zsh fish kustomize gitea vault chromium postgres initdb psql pg_dump pg_isready"
    for name in installed.split():
        machine.add(name, "")
    program(machine.tools / "share/axe.min.js", "")
    for name in ("nsenter", "sudo", "apt-get", "dpkg-query", "micromamba", "npm"):
        machine.add(name, "exit 99")
    # A socket's path must be short.
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind("docker.sock")
        sh(HACK / "throwaway.sh", "pytest", "-q", env=machine.env)
    (run,) = machine.calls("docker run")
    assert re.search(r"--network container:test-\w+-control-plane .* --user 1000:1000 .* busybox:stable pytest -q", run)
    assert f"--volume {ROOT}:{ROOT} " in run and "--env KUBECONFIG " in run
    assert len(machine.calls("kind delete")) == 1


def test_the_node_and_the_image_are_for_the_engines_own_processor(machine):
    env = machine.env | {"DOCKER_DEFAULT_PLATFORM": "linux/amd64"}
    sh(HACK / "cluster.sh", "up", env=env)
    sh(HACK / "image.sh", ROOT, env=env)
    assert machine.calls("kind create")[0].endswith("[]")
    assert "--platform linux/arm64" in machine.calls("docker build")[0]


OLDEST = re.search(r"1\.\d+", yaml.safe_load((CHART / "Chart.yaml").read_text())["kubeVersion"])[0]


@pytest.mark.parametrize(("asked", "version"), [("", "1.34"), (OLDEST, OLDEST)])
def test_the_node_image_is_pinned(machine, asked, version):
    sh(HACK / "cluster.sh", "up", env=machine.env | {"THROWAWAY_KUBERNETES": asked})
    assert re.search(rf"--image kindest/node:v{version}\.\d+@sha256:[0-9a-f]{{64}} ", machine.calls("kind create")[0])


def test_interop_runs_every_check_or_the_one_that_is_named(machine, tmp_path):
    hack = shutil.copytree(HACK, tmp_path / "hack")
    assert (hack / f"interop/kubernetes-{OLDEST}.sh").exists()
    for check in hack.glob("interop/*.sh"):
        check.write_text(f'#!/bin/sh\necho "ran {check.stem} $*"; [ {check.stem} != argocd ]')

    def interop(*words):
        done = sh(hack / "interop.sh", *words, env=machine.env, check=False)
        return done.returncode, re.findall(r"ran (.*\S)", done.stdout), done.stderr

    assert interop() == (1, sorted(check.stem for check in hack.glob("interop/*.sh")), "Failed: argocd\n")
    assert interop(f"kubernetes-{OLDEST}", "-k", "x") == (0, [f"kubernetes-{OLDEST} -k x"], "")
    code, ran, errors = interop("argo")
    assert (code, ran) == (1, []) and "argocd" in errors.partition("The checks are:")[2].split()
