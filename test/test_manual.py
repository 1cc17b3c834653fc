"""Runs the examples of the README and the manual, and checks the output that they show.

A page's ```sql blocks run in order in one psql session. `<!-- gpu -->` before a block runs it only on a GPU, and
`<!-- skip -->` never. A ```text block that directly follows is its output, as `psql --quiet` prints it.
"""

import re
from pathlib import Path

import pytest

from support import value

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(
    r"(?:<!-- (?P<only>gpu|skip) -->\s*)?^```sql\n(?P<sql>.*?)^```$(?:\s*^```text\n(?P<output>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)
SEPARATOR = "-- end of example --"


def trimmed(text):
    return "\n".join(line.rstrip() for line in text.splitlines()).strip("\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(cluster, db, device, page):
    examples = [match for match in EXAMPLE.finditer(page.read_text("utf-8")) if match["only"] in (None, device)]
    if not examples:
        pytest.skip("the page has no examples for this device")
    script = f"\\set QUIET on\nSET search_path = {value(db, 'SHOW search_path')};\n"
    # The lone semicolon ends a last statement that lacks its own.
    script += "".join(f"{example['sql']};\n\\echo '{SEPARATOR}'\n" for example in examples)
    result = cluster.psql(script.replace("CREATE EXTENSION kappa", "CREATE EXTENSION IF NOT EXISTS kappa"))

    *outputs, _ = result.stdout.split(SEPARATOR)
    assert len(outputs) == len(examples), f"{examples[len(outputs)]['sql']}\n{result.stderr}"
    for example, output in zip(examples, outputs, strict=True):
        if example["output"] is not None:
            assert trimmed(output) == trimmed(example["output"]), example["sql"]
