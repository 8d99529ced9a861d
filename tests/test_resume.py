import signal
import time
from pathlib import Path

import pytest
from outcomes import everything, leftovers, results

from gipl.cli import main
from gipl.stopping import Stopped, stopped_by
from gipl.training.module import DetectorModule


@pytest.fixture
def stop_during(monkeypatch):
    """Run the command, with a signal in the middle of its nth step. Returns the steps that it took."""
    step = DetectorModule.training_step

    def run(overrides, nth=None, number=signal.SIGTERM):
        taken = []

        def counting(self, batch):
            taken.append(1)
            if len(taken) == nth:
                signal.raise_signal(number)
            return step(self, batch)

        monkeypatch.setattr(DetectorModule, "training_step", counting)
        if nth is None:
            main(["train", *overrides])
        else:
            with pytest.raises(SystemExit) as stop:
                main(["train", *overrides])
            assert stop.value.code == 128 + number
        return len(taken)

    return run


@pytest.mark.parametrize("method", ["lora.rank=2", "threshold.score=0.02 lora=direct lora.rank=2"])
def test_a_run_stopped_in_any_step_repeats_none_and_ends_the_same(tiny_run, stop_during, detector, method):
    overrides = tiny_run(*method.split(), "branch.rounds=2", detector=detector)
    steps = stop_during([*overrides, "output_dir=undisturbed"])
    # Three steps to a stage or round: this stops at a stage's last step, inside both rounds and between them.
    stops = [3, 1, 2, 1]
    assert [stop_during(overrides, nth) for nth in stops] == stops
    assert stop_during(overrides) == steps - sum(stops)
    assert everything("outputs") == everything("undisturbed")
    assert [stage["resumed_at"] for stage in results()[0]["stages"]][:2] == [0, 4]
    assert leftovers("outputs") == []


def test_the_generative_stage_resumes_too(tiny_run, stop_during):
    overrides = tiny_run("branch=both", "branch.rounds=1", "generator.min_images=4")
    steps, stops = stop_during([*overrides, "output_dir=undisturbed"]), [4, 2, 1, 1]
    assert [stop_during(overrides, nth) for nth in stops] == stops
    assert stop_during(overrides) == steps - sum(stops)
    assert everything("outputs") == everything("undisturbed")


def test_ctrl_c_keeps_the_steps_taken(tiny_run, stop_during, capsys):
    stop_during(tiny_run("branch=finetune"), 2, signal.SIGINT)
    assert "The same command resumes" in capsys.readouterr().err
    assert stop_during(tiny_run("branch=finetune")) == 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_signal_that_lands_in_a_destructor_still_stops_the_run():
    class Bar:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        Bar()
        for _ in range(500):
            time.sleep(0.01)

    with pytest.raises(Stopped, match="SIGTERM"), stopped_by(signal.SIGTERM):
        work()


def test_a_damaged_checkpoint_costs_its_stage_and_nothing_else(tiny_run, stop_during):
    overrides = tiny_run("branch=finetune")
    stop_during([*overrides, "output_dir=undisturbed"])
    stop_during(overrides, 2)
    [checkpoint] = Path("outputs/stages").glob("*.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert stop_during(overrides) == 3
    assert everything("outputs") == everything("undisturbed")
