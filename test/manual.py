"""The examples of the README and the manual.

A comment before a fenced block says how it is tested:

    (none)                  ```sql runs in psql, and ```python as a program; other languages are not run
    <!-- gpu -->            the same, on a GPU only
    <!-- file NAME -->      is saved under that name, for the page's other examples
    <!-- skip -->           is not run
    <!-- ANY OTHER -->      is run by the suite of that topic, which sets up the servers for it

A ```text block that directly follows an example is its output, as `psql --quiet` or Python prints it.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import REPO, Cluster

BLOCK = re.compile(
    r"(?:<!-- (?P<mark>[^\n]*?) -->\s*)?^```(?P<language>\w+)\n(?P<code>.*?)^```$"
    r"(?:\s*^```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
SEPARATOR = "-- end of example --"


@dataclass(frozen=True)
class Example:
    mark: str | None
    language: str
    code: str
    output: str | None

    def check(self, output: str) -> None:
        assert self.output is None or trimmed(output) == trimmed(self.output), f"{self.code}\nprinted\n{output}"


def trimmed(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.splitlines()).strip("\n")


def examples(page: str) -> list[Example]:
    return [Example(**block.groupdict()) for block in BLOCK.finditer((REPO / page).read_text("utf-8"))]


def save_files(page: str, directory: Path) -> None:
    for example in examples(page):
        if example.mark and example.mark.startswith("file "):
            (directory / example.mark.removeprefix("file ")).write_text(example.code)


def run_sql(cluster: Cluster, chosen: list[Example], setup: str = "") -> None:
    """Runs examples in one psql session, and checks the output that they show."""
    # The lone semicolon ends a last statement that lacks its own.
    script = f"\\set QUIET on\n{setup};\n" + "".join(f"{example.code};\n\\echo '{SEPARATOR}'\n" for example in chosen)
    result = cluster.psql(re.sub(r"CREATE EXTENSION kappa\b", "CREATE EXTENSION IF NOT EXISTS kappa", script))
    *outputs, _ = result.stdout.split(SEPARATOR)
    assert len(outputs) == len(chosen), f"{chosen[len(outputs)].code}\n{result.stderr}"
    assert "compile warning" not in result.stderr, result.stderr
    for example, output in zip(chosen, outputs, strict=True):
        example.check(output)
