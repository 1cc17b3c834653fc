"""The linter's check that includes point one way."""

import subprocess
import sys

import pytest

from harness import REPO


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"pool/a.c": "pool/a.h types/b.h", "pool/a.h": "postgres.h", "types/b.h": ""}, None),
        ({"pool/a.c": "cache/b.h", "cache/b.h": ""}, "cache is not below pool"),
        ({"pool/a.c": "../cache/b.h", "cache/b.h": ""}, "cache is not below pool"),
        ({"engine/a.c": "types/b.h", "types/b.h": ""}, "types is not below engine"),
        ({"planner/a.c": "engine/b.h", "engine/b.h": ""}, "engine is not below planner"),
        ({"engine/a.c": "engine/b.h", "engine/a.h": "", "engine/b.c": "a.h", "engine/b.h": ""}, "a circle"),
        ({"novel/a.c": ""}, "novel is not among the layers"),
    ],
)
def test_includes(tmp_path, files, problem):
    for name, headers in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(f'#include "{header}"\n' for header in headers.split()))
    command = [sys.executable, REPO / "scripts/includes.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, len(result.stdout.splitlines())) == ((1, 1) if problem else (0, 0))
    assert (problem or "") in result.stdout
