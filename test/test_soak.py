"""A short run of `make soak`."""

from contextlib import closing

import pytest

from soak.client import Mishap
from soak.kills import ENGINE_LOST, SHARED_LOST, Kill, Target, excuse
from soak.storm import Kind, Recipe
from soak.trial import Trial, settings

FEW_SHAPES = {Kind.PLAIN: ["aggregate"], Kind.READY_MADE: ["window"], Kind.CUDA: ["scan", "host", "aggregate", "flow"]}


@pytest.mark.timeout(300)  # may have to compile every shape
def test_short_soak(own_cluster):
    stopped = Kind.PLAIN, Kind.CUDA
    recipe = Recipe(clients=6, statements=150, faults=20, own_kills=1, shapes=FEW_SHAPES, stopped_kinds=stopped)
    with closing(Trial(own_cluster(settings(recipe)), recipe)) as trial:
        start = trial.warm_up()
        result = trial.run_storm()
        assert result.problems() == []
        assert trial.cool_down(result).growth_since(start) == []
    assert result.counts["query", Kind.CUDA] > 70
    assert result.counts["fault", Kind.CUDA] > 10


def test_a_kill_excuses_only_what_ran_in_that_engine():
    def mishap(kind, started=0, message=f"{ENGINE_LOST} {SHARED_LOST}"):
        return Mishap(("query", kind), started, started + 5, message)

    kills = [Kill(Target.OWN, 1, 2), Kill(Target.SHARED, 1, 2)]
    excused = [mishap(Kind.CUDA), mishap(Kind.READY_MADE), mishap(Kind.READY_MADE)]
    others = [mishap(Kind.CUDA), mishap(Kind.PLAIN), mishap(Kind.READY_MADE, 0, "wrong"), mishap(Kind.READY_MADE, 3)]
    assert excuse(excused + others, kills) == ({Target.OWN: 1, Target.SHARED: 2}, others)
