"""Comparing two runs reads what the benchmark prints."""

from bench.compare import compare, read_cases
from bench.measure import Report, Timing


def test_worse_and_missing_results_are_marked(capsys):
    def run(milliseconds, is_complete):
        report = Report()
        print("flow: a case")
        baseline = report.time("SQL", Timing(2, []))
        for workers, each in zip((2, 15), milliseconds, strict=True):
            ours = report.time("kappa", Timing(each / 1000, []))
            report.faster(f"SQL, {workers} workers", ours, baseline, at_least=2)
            report.within(f"count(*), {workers} workers", ours, Timing(0.1, []), at_most=2)
        if is_complete:
            report.takes("a warm call", 0.001, at_most_ms=2)
        return read_cases(capsys.readouterr().out)

    assert compare(run((400, 100), True), run((430, 120), False)) == [
        "WORSE in flow: speed-up over SQL, 15 workers",
        "WORSE in flow: time relative to count(*), 15 workers",
        "MISSING in flow: a warm call",
    ]
    times = [line.split()[1:] for line in capsys.readouterr().out.splitlines() if line.startswith("  kappa")]
    assert times == [["400.000", "ms", "430.000", "ms", "+7.5%"], ["100.000", "ms", "120.000", "ms", "+20.0%", "WORSE"]]
