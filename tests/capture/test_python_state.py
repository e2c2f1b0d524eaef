"""A captured step equals the eager one, whatever Python state it reads or changes."""

import random
import re

import pytest
import step_programs
from step_programs import EFFECTS, READS

# Bytecode and tracing differ between the desktop's Python and the tab's.
pytestmark = pytest.mark.backends("wgpu", "chromium")


def follow_each_change(device):
    for name, part in READS.items():
        source, _ = step_programs.write([name], random.Random(name), calls=2)
        schedule = [""] * 5
        for number, change in enumerate(part.changes):
            schedule += [f"v = {0.9 - number / 8}\n" + change.replace("$", "_0"), "", "", ""]
        outcome = step_programs.compare(device, source, schedule)
        assert not outcome.warnings, name
        assert outcome.replays > len(part.changes), name


def test_state_that_a_step_reads_is_followed_and_the_step_is_replayed(run_gpu):
    run_gpu(follow_each_change)


def keep_each_effect(device):
    for name in EFFECTS:
        source, schedule = step_programs.write([name], random.Random(name), calls=20)
        outcome = step_programs.compare(device, source, schedule)
        assert outcome.replays == 0, name
        (warning,) = outcome.warnings
        assert re.search(r"step runs eagerly, because .*program.*\.py, line \d+", warning), name


def test_a_step_with_an_effect_runs_eagerly_with_one_warning(run_gpu):
    run_gpu(keep_each_effect)


def compare_programs(device, seeds):
    return [step_programs.compare_random(device, seed).replays for seed in seeds]


@pytest.mark.parametrize(
    "seeds",
    [
        range(1, 9),
        *(pytest.param(range(n, n + 200), marks=pytest.mark.slow) for n in range(0, 2000, 200)),
    ],
    ids=str,
)
def test_random_steps_with_random_changes(run_gpu, seeds):
    replays = run_gpu(compare_programs, seeds)
    assert sum(map(bool, replays)) >= 0.6 * len(seeds)
