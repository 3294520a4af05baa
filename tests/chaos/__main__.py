"""`make chaos` and `make chaos-breaks`."""

import argparse
import shutil
import sys
import tempfile
from dataclasses import fields, replace
from pathlib import Path

import uvloop

from tests.chaos.breaks import BREAKS
from tests.chaos.findings import Findings
from tests.chaos.storm import STORMS, weather
from tests.chaos.workload import Options

SHORT = Options(runs=1000, at_once=64, seconds=15, patience=45)
"""For a storm in which a guard is missing."""


def check_promises(names, options, folder):
    """Returns whether each promise of those storms was exercised, and none was broken."""
    findings, promises = Findings(), set()
    for name in names:
        print(f"The storm {name!r} begins.", flush=True)
        uvloop.run(weather(STORMS[name], folder / name, options, findings))
        promises |= STORMS[name].promises
    print(*findings.report(promises), sep="\n")
    for promise in findings.untried(promises):
        print(f"NOT EXERCISED {promise.label}")
    return not (findings.breaches or findings.untried(promises))


def check_breaks(names, options, folder):
    """Returns whether each missing guard was noticed, as a breach of its own promise."""
    rows, all_noticed = [], True
    for name in names:
        broken, findings = BREAKS[name], Findings()
        print(f"Without {broken.guard}:", flush=True)
        env = {"PYTHONPATH": str(broken.edited_source(folder / name / "source"))}
        uvloop.run(weather(broken.storm, folder / name, options, findings, env))
        print(*findings.report([broken.promise]), "", sep="\n", flush=True)
        breaches, cases = len(findings.breaches[broken.promise]), findings.cases_of(broken.promise)
        rows.append(f"| {broken.promise.label} | `{name}` | {broken.guard} | {breaches:,} of {cases:,} |")
        all_noticed = all_noticed and breaches > 0
    print("| Promise | `--break` | Taken out | Cases that broke it |", "|---|---|---|--:|", *rows, sep="\n")
    return all_noticed


def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=…")
    parser.add_argument("--storm", nargs="+", choices=STORMS, default=list(STORMS))
    parser.add_argument(
        "--break",
        dest="breaks",
        nargs="+",
        choices=[*BREAKS, "all"],
        help="take that guard out of the product, and expect its promise to break",
    )
    for option in fields(Options):
        parser.add_argument(f"--{option.name.replace('_', '-')}", type=option.type, default=argparse.SUPPRESS)
    given = vars(parser.parse_args())
    storms, breaks = given.pop("storm"), given.pop("breaks")

    folder = Path(tempfile.mkdtemp(prefix="hotplug-chaos-"))
    print(f"The logs and the data are in {folder}, which is removed if all goes as it should.")
    if breaks:
        passed = check_breaks(BREAKS if "all" in breaks else breaks, replace(SHORT, **given), folder)
    else:
        passed = check_promises(storms, Options(**given), folder)
    if not passed:
        sys.exit("FAILED")
    shutil.rmtree(folder)


main()
