import json
import math
import resource
import signal
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hpcjobs.results.report.curves import read_curves
from hpcjobs.training import Metrics


def rows(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def train(folder, steps, loss, **options):
    with Metrics(folder, total=9, **options) as metrics:
        for step in steps:
            metrics.log(step, {"loss": loss})


def test_each_call_is_a_line_that_the_report_reads_at_once(tmp_path):
    with Metrics(tmp_path, total=2) as metrics:
        metrics.log(1, {"loss": np.float32(0.5), "episodes": 8})
        metrics.log(np.int64(2), {"loss": 0.25})
        metrics.log(2, {"eval/success": True})
        curves = read_curves([tmp_path / "metrics.jsonl"])
    assert (curves.lines["loss"].axis, curves.notes) == ("step", [])
    points = {name: line.points for name, line in curves.lines.items()}
    assert points == {"loss": [(1, 0.5), (2, 0.25)], "episodes": [(1, 8)], "eval/success": [(2, 1)]}
    first = rows(tmp_path / "metrics.jsonl")[0]
    assert first.pop("time") > 1e9
    assert first == {"version": 1, "step": 1, "loss": 0.5, "episodes": 8}


@pytest.mark.parametrize("loss", [math.nan, -math.inf])
def test_a_value_that_is_not_finite_is_null(tmp_path, loss):
    train(tmp_path, [1], loss)
    assert rows(tmp_path / "metrics.jsonl")[0]["loss"] is None


@pytest.mark.parametrize("cut", [0, 1, 20], ids=["whole", "no line end", "half a line"])
@pytest.mark.parametrize("logged", [3, 5])
def test_a_resume_drops_the_steps_that_will_be_done_again(tmp_path, logged, cut):
    train(tmp_path, range(1, logged + 1), 1.0)
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[: -cut or None])
    train(tmp_path, [4], 2.0, resume_from=3)
    survivors = [1, 2] if (logged, cut) == (3, 20) else [1, 2, 3]
    assert [(row["step"], row["loss"]) for row in rows(path)] == [*((s, 1) for s in survivors), (4, 2)]


def test_a_fresh_start_keeps_the_earlier_file(tmp_path):
    for loss in (1, 2, 3):
        train(tmp_path, [1], loss)
    losses = {path.name: [row["loss"] for row in rows(path)] for path in tmp_path.iterdir()}
    assert losses == {"metrics.earlier_1.jsonl": [1], "metrics.earlier_2.jsonl": [2], "metrics.jsonl": [3]}


def test_a_later_version_is_left_alone(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"version": 2, "step": 5}\n')
    with pytest.raises(RuntimeError, match="Upgrade hpcjobs"):
        Metrics(tmp_path, total=9, resume_from=1)
    assert rows(tmp_path / "metrics.jsonl") == [{"version": 2, "step": 5}]


def test_a_full_disk_costs_whole_lines_and_one_warning(tmp_path, capsys):
    path, limits = tmp_path / "metrics.jsonl", resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with Metrics(tmp_path, total=4) as metrics:
        metrics.log(1, {"loss": 1})
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 10, limits[1]))
        try:
            metrics.log(2, {"loss": 1})
            metrics.log(3, {"loss": 1})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        metrics.log(4, {"loss": 1})
    assert [row["step"] for row in rows(path)] == [1, 4]
    assert capsys.readouterr().err.count("cannot be written") == 1


@pytest.mark.parametrize(("show", "shown"), [(None, "loss 0.1235"), ("success", "success 0.5")])
def test_the_progress_line(tmp_path, monkeypatch, show, shown):
    monkeypatch.setenv("HPCJOBS_PROGRESS", str(progress := tmp_path / "progress"))
    with Metrics(tmp_path, total=9, resume_from=2, unit="updates", show=show) as metrics:
        assert progress.read_text() == "2/9 updates\n"
        metrics.log(3, {"loss": 0.123456, "success": 0.5})
        metrics.log(4, {"other": 1})
    assert progress.read_text() == f"4/9 updates, {shown}\n"


@pytest.mark.parametrize(
    ("step", "values", "message"),
    [
        (4, {"loss": 1}, "step must be a whole number of at least 5, not 4"),
        (6, {"loss": np.ones(2)}, "the metric loss must be one number"),
        (6, {"eval": {"success": 1}}, "the metric eval must be one number"),
        *((6, {name: 1}, "a metric's name must be") for name in ("step", "time", "version", 3)),
    ],
)
def test_a_bad_call_is_refused_and_writes_nothing(tmp_path, step, values, message):
    with Metrics(tmp_path, total=9) as metrics:
        metrics.log(5, {"loss": 1})
        with pytest.raises(ValueError, match=message):
            metrics.log(step, values)
    assert len(rows(tmp_path / "metrics.jsonl")) == 1


@pytest.mark.parametrize(("package", "value"), [("wandb", "project"), ("tensorboard", True)])
def test_a_missing_client_is_named_before_anything_is_written(tmp_path, monkeypatch, package, value):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        Metrics(tmp_path / "out", total=1, **{package: value})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("resume_from", "steps", "expected"), [(2, [3], [(1, 1), (2, 1), (3, 2)]), (None, [1], [(1, 2)])]
)
def test_tensorboard_shows_what_the_last_start_went_on_from(tmp_path, resume_from, steps, expected):
    train(tmp_path, [1, 2, 3, 4], 1.0, tensorboard=True)
    train(tmp_path, steps, 2.0, tensorboard=True, resume_from=resume_from)
    reader = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in reader.Scalars("loss")] == expected


def test_training_goes_on_without_a_client_that_fails(tmp_path, capsys):
    (tmp_path / "tensorboard").write_text("in the way")
    train(tmp_path, [1, 2], 1.0, tensorboard=True)
    assert capsys.readouterr().err.count("TensorBoard failed (FileExistsError") == 1
    assert len(rows(tmp_path / "metrics.jsonl")) == 2
