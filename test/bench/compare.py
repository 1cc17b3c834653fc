"""Compares two outputs of `make bench`, and marks each of kappa's figures that is more than 10% worse.

python3 test/bench/compare.py old.txt new.txt

The change is in time: a positive one is worse. The exit status is 1 if a result (a line with =>) is marked or missing.
"""

import argparse
import re
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

TOLERANCE = 0.1
CASE = re.compile(r"([a-z][\w-]*): ")
FIGURE = re.compile(r"  (?P<label>\S.*?) +(?P<text>(?P<number>\d[\d,]*\.?\d*)(?:x| ms| us))(?:  (?P<note>.*))?")


@dataclass(frozen=True)
class Figure:
    text: str
    cost: float  # less is better
    is_ours: bool


Figures = dict[tuple[str, int], Figure]  # by label and occurrence, since a case may repeat a label


def read_cases(output: str) -> dict[str, Figures]:
    cases: dict[str, Figures] = {}
    figures: Figures = {}
    seen: Counter[str] = Counter()
    for line in output.splitlines():
        if heading := CASE.match(line):
            figures, seen = cases.setdefault(heading[1], {}), Counter()
        elif (found := FIGURE.fullmatch(line)) and not found["label"].endswith("extra time"):  # may be near zero
            label, number = found["label"], max(float(found["number"].replace(",", "")), 1e-3)
            is_ours = label.startswith("=>") or "kappa" in line.lower()
            cost = 1 / number if label.startswith("=> speed-up") else number
            figures[label, seen[label]] = Figure(found["text"], cost, is_ours)
            seen[label] += 1
    return cases


def compare(old: dict[str, Figures], new: dict[str, Figures]) -> list[str]:
    """Prints the cases that both have, and returns the results that are worse or missing."""
    worse = []
    for case in (case for case in old if old[case] and case in new):
        print(f"\n{case:<54}{'old':>15}{'new':>15}{'change':>9}")
        for key, before in old[case].items():
            label, after = key[0], new[case].get(key)
            if after:
                change = after.cost / before.cost - 1
                mark = "WORSE" if after.is_ours and change > TOLERANCE else ""
                print(f"  {label:<52}{before.text:>15}{after.text:>15}{change:>+9.1%}  {mark}".rstrip())
            else:
                mark = "MISSING"
                print(f"  {label:<52}{before.text:>15}{'none':>15}")
            if mark and label.startswith("=>"):
                worse.append(f"{mark} in {case}: {label[3:]}")
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    options = parser.parse_args()
    old, new = read_cases(options.old.read_text()), read_cases(options.new.read_text())
    if not any(old[case] for case in old.keys() & new.keys()):
        sys.exit("the files have no case in common; give two with the output of `make bench`")
    worse = compare(old, new)
    if absent := [case for case in old if old[case] and case not in new]:
        print(f"\nOnly in the old run: {', '.join(absent)}")
    print("", *worse, f"{len(worse)} results are missing or more than {TOLERANCE:.0%} worse", sep="\n")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
