"""Thrust in a host body, against the same call in a program of its own."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import tables
from bench.measure import Timing, check, median, timed
from bench.session import Session
from harness.cluster import TOOLKIT

RUNS = 11
KEY = "i * 1103515245 % 2147483648"  # distinct for every row, so the sorted values have one order
SORT = """
    #include <thrust/device_vector.h>
    #include <thrust/sort.h>
    #include <chrono>

    // Reading an element waits for the device, before the call and after it.
    template <class Keys, class Values>
    double seconds_to_sort(Keys keys, Values values, int64_t rows) {
      volatile int key = keys[0];
      auto start = std::chrono::steady_clock::now();
      thrust::sort_by_key(keys, keys + rows, values);
      key = keys[0];
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
"""
FUNCTION = f"""
    CREATE OR REPLACE FUNCTION sorted(t kappa.input)
    RETURNS TABLE (seconds float8, a int8, b int8, c int8) LANGUAGE cuda AS $$
    {SORT}
    #pragma kappa input t(k int4, v int8)
    #pragma kappa host
    double seconds = seconds_to_sort(t.k.begin(), t.v.begin(), t.rows);
    emit(seconds, t.v.get(1), t.v.get(t.rows / 2), t.v.get(t.rows - 1));
    $$"""
PROGRAM = f"""
    {SORT}
    #include <cstdio>
    #include <vector>

    int main(int, char **arguments) {{
      const int64_t rows = atol(arguments[1]);
      std::vector<int> k(rows);
      std::vector<int64_t> v(rows);
      for (int64_t i = 0; i < rows; i++) k[i] = {KEY}, v[i] = i;
      const thrust::device_vector<int> unsorted_keys = k;
      const thrust::device_vector<int64_t> unsorted_values = v;
      auto keys = unsorted_keys;
      auto values = unsorted_values;
      for (int run = 0; run <= {RUNS}; run++, keys = unsorted_keys, values = unsorted_values) {{
        double seconds = seconds_to_sort(keys.data(), values.data(), rows);
        printf("%.9f %ld %ld %ld\\n", seconds, (long)values[1], (long)values[rows / 2], (long)values[rows - 1]);
      }}
    }}
"""


def build_program(session: Session) -> Path:
    folders = [f"-I{TOOLKIT}/include", f"-I{TOOLKIT}/include/cccl"]
    compiler = (
        [f"{TOOLKIT}/bin/nvcc", "-arch=native", f"-L{TOOLKIT}/lib64"]
        if session.on_gpu
        else ["g++", *folders, "-DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP", "-xc++"]
    )
    source = Path(tempfile.mkdtemp(dir=session.cluster.installation.root), "sort.cu")
    source.write_text(PROGRAM)
    subprocess.run([*compiler, "-std=c++17", "-O2", source, "-o", source.with_suffix("")], check=True)
    return source.with_suffix("")


def prepare(session: Session) -> Path:
    """Loads the table while the plain program compiles, and returns that."""
    with ThreadPoolExecutor(1) as beside:
        building = beside.submit(build_program, session)
        session.load(tables.Table("unsorted", session.rows, {"k int4": KEY, "v int8": "i"}))
        return building.result()


def time_program(session: Session, program: Path) -> Timing:
    """Its first call loads the kernels, and does not count."""
    printed = subprocess.run([program, str(session.rows)], check=True, stdout=subprocess.PIPE, text=True).stdout
    runs = [line.split() for line in printed.splitlines()[1:]]
    return median([Timing(float(seconds), [tuple(map(int, values))]) for seconds, *values in runs])


def thrust(session: Session) -> None:
    """thrust::sort_by_key of int4 keys and int8 values, once in each statement"""
    program = session.prepare("Thrust", lambda: prepare(session))
    baseline = session.report.time("the call in a plain program", time_program(session, program))
    session.db.execute(f"SET check_function_bodies = off; {FUNCTION}")
    session.use_workers("unsorted", session.workers)
    call = "FROM sorted(kappa.table('unsorted'))"
    with session.cacheable("unsorted"):
        session.query("SELECT kappa.cache('unsorted')")
        runs = [session.query(f"SELECT * {call}")[0] for _ in range(1 + RUNS)][1:]
        whole = timed(lambda: session.query(f"SELECT a, b, c {call}"))
    ours = session.report.time("the call in a host body", median([Timing(run[0], [run[1:]]) for run in runs]))
    check(ours.rows, baseline.rows)
    session.report.time("the whole statement, on cached rows", whole)
    session.drop("unsorted")
    session.report.within("the plain program", ours, baseline, at_most=1.2)
