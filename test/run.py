"""`make test`: pg_regress, then pytest, then one line of totals. Other arguments go to pytest."""

import argparse
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

from harness import REPO, Installation, regress

PYTEST_FOUND_NO_TESTS = 5


def run_pytest(installation: Installation, arguments: list[str]) -> Counter[str]:
    report = installation.root / "pytest.xml"
    command = [sys.executable, "-m", "pytest", f"--junitxml={report}", *arguments]
    status = subprocess.run(command, cwd=REPO, check=False).returncode
    totals: Counter[str] = Counter()
    if report.exists():
        for case in ElementTree.parse(report).iter("testcase"):
            tags = {child.tag for child in case}
            totals["failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"] += 1
    if status not in (0, PYTEST_FOUND_NO_TESTS):
        totals["failed"] = max(totals["failed"], 1)  # pytest itself broke off
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test", description=__doc__, allow_abbrev=False)
    parser.add_argument("--regress", nargs="*", metavar="NAME", help="run only pg_regress: these tests, or all")
    parser.add_argument("--no-regress", action="store_true", help="run only pytest")
    parser.add_argument("--accept", action="store_true", help="run only pg_regress, and copy its output to expected/")
    options, pytest_arguments = parser.parse_known_args()

    totals: Counter[str] = Counter()
    with Installation.temporary() as installation:
        names = options.regress or regress.all_names()
        if names and not options.no_regress:
            failed = regress.run(installation, names, options.accept)
            totals.update(passed=len(names) - len(failed), failed=len(failed))
        if options.regress is None and not options.accept:
            totals.update(run_pytest(installation, pytest_arguments))

    skipped = f", {totals['skipped']} skipped" if totals["skipped"] else ""
    print(f"{totals['passed']} passed, {totals['failed']} failed{skipped}")
    return 1 if totals["failed"] or not totals.total() else 0


if __name__ == "__main__":
    sys.exit(main())
