"""Runs tests under a sanitizer, and fails if they do or if it reports anything. Other arguments go to pytest."""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg

from harness import REPO, Cluster, Installation
from harness.cluster import TOOLKIT
from harness.installation import compile_library, give_to_server
from support import define

# Between them these run each of kappa's own kernels, and none of them faults on purpose.
KERNEL_TESTS = {
    "sorting": "each_key_type_in_each_direction random_keys more_rows_than_one_block_sorts input_larger_than_the_limit "
    "variable_and_null_values_stay_with_their_rows tiny_categories_share_launches_and_a_giant_has_its_own",
    "aggregates": "integers_to_the_last_digit floats_with_nan_and_infinities more_groups_than_fit_the_device",
    "user_aggregates": "composite_state array_state",
    "ordered_aggregates": "moving_average_and_drawdown_with_final_functions",
    "window_aggregates": "peers built_in_aggregates moving_average_and_drawdown_over_one_large_partition",
    "windows": "bodies_agree_on_every_path other_columns_of_any_type_come_through text_results",
    "cache": "nodes",
    "cache_values": "casts every_type",
    "analytics": "haversine levenshtein_of_long_texts point_in_polygon_is_that_of_postgresql",
    "analytics_options": "black_scholes greeks_are_the_derivatives implied_volatility_inverts_the_price "
    "american_option asian_option_with_one_observation_is_european asian_option_against_plain_monte_carlo",
    "analytics_series": "ema drawdown kalman rolling_zscore power_spectrum",
    "analytics_solvers": "conjugate_gradient_adds_repeated_entries_in_each_category matmul "
    "jacobi_solves_the_laplace_equation",
    "analytics_statistics": "aggregates linear_regression logistic_regression histogram histogram_without_a_range",
    "analytics_vectors": "knn kmeans_from_given_starts seeded_kmeans_finds_the_blobs_of_each_category",
}
# Generated code and the ready-made functions, with the worst that any role can give them.
HOSTILE_TESTS = ["test/test_hostile_sql.py", "test/test_hostile_arguments.py", "test/test_cancel_ready_made.py"]
HOSTILE_TESTS += ["test/test_routines.py", "test/test_random_routines.py"]
# Has the engine build kernels for the CPU, and host bodies, with AddressSanitizer.
SANITIZE_KERNELS = "KAPPA_SANITIZE_KERNELS"
# Each tool must find its own fault here, or its silence about the other kernels would mean nothing.
CANARY = """
    __global__ void careless(int *out) {
      __shared__ volatile int last;
      last = threadIdx.x;
      out[threadIdx.x] = last;
    }
    #pragma kappa host
    kappa::buffer<int> out(64);
    careless<<<1, 128>>>(out);
"""
# The same for AddressSanitizer, by what its report must say. Device memory is padded to 512 bytes here.
STRAY_READS = {
    "READ of size 4": """
        __global__ void stray(const int *from, int *to) { *to = from[130]; }
        #pragma kappa host
        kappa::buffer<int> from(64), to(1);
        stray<<<1, 1>>>(from, to);
        result.fill(to.get(0));""",
    "READ of size 2": """
        #pragma kappa host
        kappa::buffer<short> from(32);
        result.fill(from.host().data()[36]);""",
    # UBSan finds this one. Beside AddressSanitizer it ignores log_path, so only the engine's end shows.
    "the engine was ended": """
        #pragma kappa team(32)
        __shared__ int few[4];
        few[threadIdx.x % 4] = x;
        __syncthreads();
        return few[x + 4];""",
}
# Linux takes any signal stack, but at a throw AddressSanitizer's runtime aborts on one that is not aligned.
ALIGNED_SIGNAL_STACKS = """
    #include <signal.h>
    #include <stdint.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int sigaltstack(const stack_t *stack, stack_t *old) {
      stack_t aligned = stack ? *stack : (stack_t){0};
      size_t skipped = -(uintptr_t)aligned.ss_sp % 16;
      aligned.ss_sp = (char *)aligned.ss_sp + skipped;
      aligned.ss_size = (aligned.ss_size - skipped) / 16 * 16;
      return syscall(SYS_sigaltstack, stack ? &aligned : NULL, old);
    }
"""


def use_address_sanitizer(reports: Path) -> None:
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    # Starts the runtime at once. If another library's constructor does so instead, PostgreSQL hangs in setlocale.
    starter = compile_library(reports / "starter.so", ALIGNED_SIGNAL_STACKS, "-fsanitize=address", "-Wl,-z,initfirst")
    os.environ["SANITIZE"] = f"{runtime} {starter}"
    os.environ["COPT"] = "-fsanitize=address,undefined -fno-omit-frame-pointer"
    # PostgreSQL frees nothing at exit, the engine handles its own signals, and CUDA maps memory in the shadow gap.
    os.environ["ASAN_OPTIONS"] = (
        f"log_path={reports}/asan:detect_leaks=0:handle_segv=0:handle_sigbus=0:handle_sigfpe=0:use_sigaltstack=0:"
        "protect_shadow_gap=0:allocator_may_return_null=1:quarantine_size_mb=4:detect_stack_use_after_return=0"
    )
    os.environ["UBSAN_OPTIONS"] = f"log_path={reports}/ubsan:print_stacktrace=1:halt_on_error=1"


def wrap_engine(installation: Installation, tool: str, reports: Path) -> None:
    """Puts a script in the engine's place that starts it under compute-sanitizer."""
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{TOOLKIT}/bin")
    if not sanitizer:
        sys.exit("compute-sanitizer is neither on the PATH nor in the CUDA toolkit")
    script = installation.pkglibdir / "kappa-engine"
    real = installation.pkglibdir / "unwrapped" / script.name
    shutil.copytree(installation.pkglibdir / "kappa-include", real.parent / "kappa-include")
    script.rename(real)
    command = [sanitizer, f"--tool={tool}", "--target-processes=application-only", f"--log-file={reports}/{tool}.%p"]
    script.write_text(f"""#!/bin/sh
        case $1 in probe | cpu) exec {shlex.quote(str(real))} "$1" ;; esac
        unset KAPPA_SUPERVISOR_PID
        exec {shlex.join([*command, str(real)])} "$1"
    """)
    script.chmod(0o755)


def take_findings(reports: Path) -> str:
    """What the sanitizers have written since the last time, less their banners."""
    harmless = ["COMPUTE-SANITIZER", "SUMMARY: 0 "]
    # AddressSanitizer warns when a thread fails on a fiber's stack, which it does not know.
    harmless += ["ignoring requested __asan_handle_no_return", "False positive error", "sanitizers/issues/189"]
    lines = []
    for report in reports.glob("*.[0-9]*"):
        lines += [line for line in report.read_text().splitlines() if not any(words in line for words in harmless)]
        report.unlink()
    return "\n".join(lines)


def require_finding(installation: Installation, reports: Path, device: str, source: str, words: str) -> None:
    cluster = Cluster.create(installation, {"kappa.device": device})
    with cluster.create_extension() as db:
        define(db, "canary(x int4) RETURNS int4", source)
        try:
            found = str(db.execute("SELECT canary(1)").fetchone())
        except psycopg.errors.ExternalRoutineException as error:
            found = str(error)
    cluster.remove()
    if words not in (found := found + take_findings(reports)):
        sys.exit(f"the sanitizer overlooked a deliberate fault:\n{source}\n{found}")


def run_tests(arguments: list[str]) -> int:
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=REPO, check=False).returncode


def run_with_address_sanitizer(installation: Installation, reports: Path, arguments: list[str], own: list[str]) -> int:
    """Some suites' kernels stray on purpose, so the whole suite runs with plain kernels, and kappa's own run again."""
    names_tests = any(argument.startswith("test/") for argument in arguments)
    status = 0 if names_tests else run_tests(arguments)
    if findings := take_findings(reports):
        sys.exit(findings[:20000])
    os.environ[SANITIZE_KERNELS] = "1"
    for words, source in STRAY_READS.items():
        require_finding(installation, reports, "cpu", source, words)
    return run_tests(arguments if names_tests else [*arguments, *own, *HOSTILE_TESTS]) or status


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/sanitize", description=__doc__, allow_abbrev=False)
    parser.add_argument("--tool", choices=["address", "memcheck", "racecheck"], default="address")
    options, arguments = parser.parse_known_args()

    with contextlib.ExitStack() as stack:
        reports = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kappa-", dir="/tmp")))
        give_to_server(reports)
        if options.tool == "address":
            use_address_sanitizer(reports)
        installation = stack.enter_context(Installation.temporary())
        if options.tool != "address":
            wrap_engine(installation, options.tool, reports)
            require_finding(installation, reports, "gpu", CANARY, "careless")
        own = [f"test/test_{suite}.py::test_{name}" for suite, names in KERNEL_TESTS.items() for name in names.split()]
        status = 1
        with contextlib.suppress(KeyboardInterrupt):  # what was found until then still counts
            if options.tool == "address":
                status = run_with_address_sanitizer(installation, reports, arguments, own)
            else:
                status = run_tests([*arguments, *own])
        findings = take_findings(reports)
        print(findings[:20000] or f"{options.tool}: nothing reported")
    return 1 if status or findings else 0


if __name__ == "__main__":
    sys.exit(main())
