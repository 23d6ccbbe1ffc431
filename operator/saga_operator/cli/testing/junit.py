"""A test as JUnit's XML, for CI."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from saga_operator.cli.render.text import inert
from saga_operator.cli.testing.report import Report

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped", "unobserved": "skipped"}
_COUNTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def as_xml(saga: str, report: Report) -> bytes:
    results, root = report.results, Element("testsuites")
    tags = [_TAGS.get(result.outcome) for result in results]
    counts = {name: str(tags.count(tag)) for tag, name in _COUNTS.items()}
    took = f"{sum(result.seconds for result in results):.3f}"
    suite = SubElement(root, "testsuite", counts, name=saga, tests=str(len(results)), time=took)
    for result, tag in zip(results, tags, strict=True):
        where = f"{saga}.{result.step}" if result.step else saga
        case = SubElement(suite, "testcase", classname=where, name=result.words, time=f"{result.seconds:.3f}")
        if tag:
            said = result.findings[0].message if result.findings else result.remark
            lines = (one.plain for one in report.explanation(result) if result.is_bad)
            SubElement(case, tag, message=_legal(inert(said))).text = _legal("\n".join(lines))
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _legal(text: str) -> str:
    """XML has no way to write these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", text)
