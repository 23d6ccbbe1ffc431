"""Names, durations and values, each with the property that the rest relies on."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from saga_operator.api import limits, names, values
from saga_operator.api.base import Duration, seconds
from saga_operator.cloud_events import messages
from tests.support.generated import JSON, quick

LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
TEXTS = st.text(min_size=1, max_size=300)


@quick
@given(TEXTS, TEXTS, st.sampled_from(["forward", "verify", "undo"]), st.integers(1, 99_999))
def test_any_text_gives_names_that_fit_a_label(one, other, direction, attempt):
    command = names.command_id(one, "trace", other, 0, direction)
    made = [
        names.attempt_name(one, other, direction, command, attempt),
        names.child_name(one, other, names.child_key("trace", "step", other)),
        names.triggered_run_name(one, other),
        names.event_name(one, other),
        names.lock_name(one),
    ]
    assert [name for name in made if not LABEL.fullmatch(name)] == []


@quick
@given(st.text(max_size=300), st.lists(TEXTS, min_size=2, max_size=2, unique=True))
def test_texts_that_differ_only_at_the_end_give_distinct_names(start, ends):
    def made(text):
        command = names.command_id(f"saga:{text}", "trace", "step", 0, "forward")
        return {
            names.attempt_name(text, "step", "forward", command, 1),
            names.child_name("run", text, names.child_key("trace", "step", text)),
            names.triggered_run_name("saga", text),
            names.event_name("source", text),
            names.lock_name(text),
        }

    assert not made(start + ends[0]) & made(start + ends[1])


def test_each_part_of_a_command_changes_its_id_and_parts_do_not_run_together():
    base = ["saga", "trace", "step", 0, "forward", 0]
    others = [[*base[:index], new, *base[index + 1 :]] for index, new in enumerate(["s", "t", "p", 1, "undo", 1])]
    variants = [base, *others, ["sagat", "race", *base[2:]]]
    assert len({names.command_id(*parts) for parts in variants}) == len(variants)


def test_versions_sort_as_people_expect():
    ordered = ["0.9", "1.2.0", "v1.9.0", "1.10.0-alpha", "1.10.0-rc.2", "1.10.0-rc.10", "1.10.0", "1.10.1+build", "2"]
    assert sorted(ordered[4:] + ordered[:4], key=names.version_order) == ordered


UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@quick
@given(st.lists(st.tuples(st.integers(0, 99_999), st.sampled_from(sorted(UNITS))), min_size=1, max_size=4))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = TypeAdapter(Duration).validate_python("".join(f"{number}{unit}" for number, unit in parts))
    assert seconds(text) == pytest.approx(sum(number * UNITS[unit] for number, unit in parts))


@pytest.mark.parametrize("text", ["", "5", "1.5h", "-1s", "1 s", "1S", "1w", "100000s", "1s\n", "\u0661s"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(ValidationError):
        TypeAdapter(Duration).validate_python(text)


@quick
@given(JSON)
def test_a_normal_value_survives_being_stored(value):
    stored = values.compact(values.normal(value))
    assert values.compact(values.parse(stored)) == stored
    assert json.loads(stored) == value


@quick
@given(st.text(st.sampled_from('a<>&"\\\né\u2028\u2029😀')))
def test_size_counts_the_escapes_that_go_writes(text):
    encoded = re.sub("[<>&\u2028\u2029]", r"\\u0000", json.dumps(text, ensure_ascii=False))
    assert values.size(text) == len(encoded.encode())


@quick
@given(st.text(st.characters(), max_size=500), st.integers(16, 400), st.booleans())
def test_a_clipped_message_fits_its_limit(text, limit, keep_end):
    assert values.size(values.clip(text * 3, limit, keep_end=keep_end)) <= limit


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[" * (limits.NESTING + 2) + "]" * (limits.NESTING + 2), "nested more than 32 deep"),
        ("[" * 100_000, "recursion"),
        ("NaN", "not a JSON number"),
        ('"\\ud83d"', "surrogate"),
        ("{", "Expecting"),
    ],
    ids=range(5),
)
def test_a_value_that_would_not_survive_is_refused(text, why):
    with pytest.raises(values.BadValueError, match=why):
        values.parse(text)


@pytest.mark.parametrize("digits", [str(2**63), str(-(2**63) - 1), "9400100000000000000017", "7" * 5000], ids=range(4))
def test_a_services_integer_that_is_too_long_to_store_is_kept_as_its_digits(digits):
    assert values.parse(f"[{digits}, {2**63 - 1}]") == [digits, 2**63 - 1]


def test_so_is_one_in_a_structured_event():
    body = b'{"specversion": "1.0", "id": "i", "source": "s", "type": "t", "data": {"id": 9400100000000000000017}}'
    event = messages.read({"content-type": "application/cloudevents+json"}, body)
    assert messages.spec_of(event)["data"] == {"id": "9400100000000000000017"}
