"""The files of a backtest: cases as lines of JSON, and the report as JUnit XML."""

import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hotplug.types.backtests import BacktestReport, Case, Comparison
from hotplug.types.base import as_text, decode
from hotplug.types.errors import HotplugError, InvalidRequest, Unsupported
from hotplug.types.evaluation import Outcome
from hotplug.types.parsing import read

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FORMAT = 1


def case_line(case: Case) -> bytes:
    return case.encode() + b"\n"


def read_cases(file: str | PathLike[str]) -> list[Case]:
    try:
        text = Path(file).read_text("utf-8-sig")
    except OSError as error:
        raise InvalidRequest(f"Cannot read {file}: {error.strerror}. `hotplug runs --export` writes cases.") from None
    except UnicodeDecodeError:
        raise InvalidRequest(f"{file} is not UTF-8. Save it in that encoding.") from None
    cases = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            cases.append(_read_case(line, f"{file}:{number}"))
    return cases


def _read_case(line: str, place: str) -> Case:
    try:
        fields = decode(line)
    except ValueError as error:
        raise InvalidRequest(f"{place}: This is not JSON ({error}). Each case is one whole line.") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > _FORMAT:
        raise Unsupported(f"{place}: This case was written by a newer Hotplug. Upgrade to read it.")
    try:
        return read(Case, fields)
    except HotplugError as error:
        raise InvalidRequest(f"{place}: {error.message}") from None


def differences_in(result: Comparison) -> Iterator[str]:
    """Lines that say what the old run had (`-`) and what the new one has in its place (`+`)."""
    for sign, calls in (("-", result.calls_dropped), ("+", result.calls_added)):
        for call in calls:
            if call.kind == "step":
                yield f"{sign} step {call.name}"
            else:
                yield f"{sign} {call.name}({as_text(call.arguments)})"
    old = _ending(result.old)
    new = _ending(result.new)
    if old != new:
        yield f"- {old}"
        yield f"+ {new}"


def _ending(outcome: Outcome) -> str:
    return f"{outcome.error.code}: {outcome.error.message}" if outcome.error else as_text(outcome.output)


def junit_xml(report: BacktestReport) -> bytes:
    """A test for each run, and one for the backtest as a whole. Only what makes the backtest fail is a failure."""
    suite = Element("testsuite", name="backtest", errors="0", timestamp=f"{report.finished:%Y-%m-%dT%H:%M:%S}")
    for result in report.results:
        test = SubElement(suite, "testcase", classname=_xml(result.component), name=result.run_id)
        test.set("time", f"{result.new.seconds:.3f}")
        message = _xml(result.new.error.message if result.new.error else "")
        if result.has_regressed:
            SubElement(test, "failure", message=message)
        elif result.new.error:
            SubElement(test, "skipped", message=message)
        SubElement(test, "system-out").text = _xml("\n".join([result.verdict, *differences_in(result)]))
    whole = SubElement(suite, "testcase", classname="backtest", name="all runs and evaluators")
    if report.failures:
        SubElement(whole, "failure", message=_xml(" ".join(report.failures)))
    for attribute, path in (("tests", "testcase"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(attribute, str(len(suite.findall(path))))
    suites = Element("testsuites")
    suites.append(suite)
    indent(suites)
    return bytes(tostring(suites, "utf-8", xml_declaration=True))


def _xml(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)
