"""An idle engine gives back what the C library has kept for its threads. How to reach that is particular to glibc."""

import os
import subprocess

import psutil

from harness import REPO


def memory_at_next_stop(process):
    os.waitpid(process.pid, os.WUNTRACED)
    memory = process.memory_info().rss
    process.resume()
    return memory


def test_every_heap_is_trimmed(tmp_path):
    sources = [REPO / "test/fill_heaps.c", REPO / "src/engine/threads.c"]
    flags = ["-D_GNU_SOURCE", f"-I{REPO}/src", "-pthread", "-ffunction-sections", "-Wl,--gc-sections"]
    subprocess.run(["cc", *flags, *sources, "-o", tmp_path / "fill"], check=True)
    with psutil.Popen([tmp_path / "fill"], env={}) as process:
        before, after = memory_at_next_stop(process), memory_at_next_stop(process)
    assert before > 16 * (4 << 20) and after < 8 << 20
