"""The command line with no cluster: flags, input, errors and completion."""

import os
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from saga_operator.api.base import seconds
from saga_operator.cli import inputs, main, options, verb_first
from saga_operator.cli.session import connected


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


def saga(*words, **options):
    return CliRunner().invoke(main, words, prog_name="saga", **options)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("-n list list", "list -n list"),
        ("-nshop -A --context=x -o json list --phase FAILED", "list -nshop -A --context=x -o json --phase FAILED"),
        ("status -n shop run", "status -n shop run"),
        ("-n", "-n"),
    ],
)
def test_kubectls_flags_may_come_first(given, meant):
    assert verb_first(given.split()) == meant.split()


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("stauts x", 2, "did you mean status?"),
        ("status", 2, "Missing argument 'RUN'"),
        ("status ../secrets", 2, "is not a name"),
        ("wait x --timeout 5", 2, "not a duration"),
        ("list -o wide", 2, "'wide' is not one of"),
        ("skip x", 2, "--note"),
        ("skip x --note ''", 2, "must not be empty"),
        ("list", 1, "there is no such file"),
        ("graph", 2, "give a saga"),
    ],
)
def test_an_error_is_one_line(words, code, said):
    result = saga(*[word.strip("'") for word in words.split()])
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (code, "", 1)
    assert result.stderr.startswith("error: ") and said in result.stderr


def test_help_and_version_import_nothing_slow():
    probe = (
        "import sys; from saga_operator.cli import main\n"
        "for words in (['--help'], ['version'], ['completion', 'zsh']):\n"
        "    try: main(words)\n"
        "    except SystemExit as end: assert not end.code\n"
        "print(sorted({'aiohttp', 'pydantic', 'kubernetes', 'kopf'} & set(sys.modules)))\n"
        "from saga_operator.cli import action_verbs, batch, definitions, inputs, watch\n"
        "from saga_operator.cli.render import objects, run_table\n"
        "from saga_operator.sources import cluster\n"
        "from saga_operator.kube import connection\n"
        "print(sorted({'saga_operator.api.base', 'kubernetes.client', 'kopf'} & set(sys.modules)))\n"
        "from saga_operator.cli import progress\n"
        "from saga_operator.plan import formats\n"
        "print(sorted({'saga_operator.expressions.cel', 'jsonschema_rs', 'jsonpath_ng'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-3:] == ["[]", "[]", "[]"]


@pytest.mark.parametrize("given", [None, "/etc/own-ca.pem"])
def test_connecting_leaves_the_systems_cas_as_they_were_for_the_server_and_for_plugins(given, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", given) if given else monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with pytest.raises(click.ClickException, match="no such file"):
        connected(None, None, None, str(tmp_path / "absent"))
    assert os.environ.get("SSL_CERT_FILE") == given


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("saga sta", ["status"]),
        ("saga -n x list --phase fa", ["failed"]),
        ("saga status x", []),
        ("saga -n x wa", ["wait"]),
    ],
)
def test_completion_needs_no_cluster(line, offered):
    env = {"_SAGA_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    result = saga(env=env)
    assert ([item.partition(",")[2].lower() for item in result.stdout.split()], result.stderr) == (offered, "")


@pytest.mark.parametrize("duration", ["100ms", "5m", "1d2h3m4s"])
def test_durations_mean_what_they_do_in_a_manifest(duration):
    assert options.Duration().convert(duration, None, None) == seconds(duration)


def test_a_value_is_a_string_unless_the_schema_or_the_user_says_otherwise():
    schema = {"properties": {"n": {"type": "integer"}, "id": {"type": ["string", "integer"]}, "any": True}}
    words = ["n=7", "id=007", "any=1.10", "a.b=x=y", "a.c:=[1, null]", "empty=", '{"a": {"d": true}}']
    expected = {"n": 7, "id": "007", "any": "1.10", "a": {"b": "x=y", "c": [1, None], "d": True}, "empty": ""}
    assert inputs.gather("--input", words, schema) == expected


def test_a_file_is_read_as_kubectl_would(tmp_path):
    file = tmp_path / "a=b.yaml"
    file.write_bytes(b"\xef\xbb\xbf---\r\nday: 2026-01-01\r\nat: &t 12:30\r\nagain: *t\r\n---\r\n")
    assert inputs.gather("--input", [f"@{file}"]) == {"day": "2026-01-01", "at": "12:30", "again": "12:30"}


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("{a: 1}", "not JSON"),
        ("[1]", "must be an object"),
        ("a:=NaN", "not a JSON number"),
        ("a:=99999999999999999999", "64 bits"),
        ("n=many", "wants integer"),
        ("absent.yaml", "No such file"),
    ],
)
def test_bad_input_names_the_word_and_the_cause(word, said):
    with pytest.raises(click.ClickException, match=said) as raised:
        inputs.gather("--input", [word], {"properties": {"n": {"type": "integer"}}})
    assert raised.value.message.startswith(f"--input {word}: ")


@pytest.mark.parametrize(
    ("content", "said"), [("", "is empty"), ("a: 1\n---\nb: 2", "2 documents"), ("a: 1\na: 2", "twice")]
)
def test_an_ambiguous_file_is_refused(tmp_path, content, said):
    (tmp_path / "in").write_text(content)
    with pytest.raises(click.ClickException, match=said):
        inputs.gather("--input", [str(tmp_path / "in")])


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("in.yaml", "a: 1\nzip: 01067", 'line 2: YAML reads 01067 as 567; write "01067"'),
        ("in.yaml", "country: NO", "reads NO as false"),
        ("in.yaml", "versions: [1.10]", "reads 1.10 as 1.1"),
        ("in.yaml", "on: push", "reads the key on"),
        ("in.yaml", "id: 9223372036854775808", "does not fit in 64 bits"),
        ("in.json", '{"id": 9223372036854775808}', "does not fit in 64 bits"),
        ("in.json", '{"id": 1e22}', "does not fit in 64 bits"),
        ("in.json", '{"id": 9007199254740993.0}', "would be stored as 9007199254740992"),
        ("in.json", '{"a": 1, "a": 2}', "a is given twice"),
        ("in.json", "a: 1", "not JSON"),
        ("in.yaml", '{"a": tru}', "not JSON: Expecting value: line 1 column 7"),
        ("in", "{'a': None}", "not JSON"),
    ],
)
def test_a_file_that_would_not_arrive_as_written_is_refused(tmp_path, name, content, said):
    (tmp_path / name).write_text(content)
    with pytest.raises(click.ClickException) as raised:
        inputs.gather("--input", [str(tmp_path / name)])
    assert said in raised.value.message


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.json", '\ufeff{"zip": "01067", "rows": [{"price": 19.90, "rush": true}]}'),
        ("in.yaml", "{zip: '01067', rows: [{price: 19.90, rush: yes}]}"),
    ],
)
def test_json_or_a_schema_settles_what_a_scalar_means(tmp_path, name, content):
    row = {"properties": {"price": {"type": "number"}, "rush": {"type": "boolean"}}}
    schema = {"properties": {"rows": {"items": {"$ref": "#/$defs/row"}}}, "$defs": {"row": row}}
    (tmp_path / name).write_text(content)
    expected = {"zip": "01067", "rows": [{"price": 19.9, "rush": True}]}
    assert inputs.gather("--input", [str(tmp_path / name)], schema) == expected


def test_a_huge_input_is_refused_before_it_is_all_read():
    with CliRunner().isolation(input=b"[" * 20_000_000):
        with pytest.raises(click.ClickException, match="is over 2,000,000 bytes"):
            inputs.gather("--input", ["-"])
        assert len(sys.stdin.buffer.read()) > 17_000_000


def test_so_is_a_smaller_one_with_more_values_than_could_be_stored(tmp_path):
    (tmp_path / "in.yaml").write_text("a: [" + "1," * 500_000 + "]")
    with pytest.raises(click.ClickException, match="more than 128,000 keys and values"):
        inputs.gather("--input", [str(tmp_path / "in.yaml")])
