import json
import math
import os

import numpy
import pytest
from lab import invoke

from hpcjobs.results.report import ReportOptions, curve_plots, curves
from hpcjobs.results.report.groups import report_groups
from hpcjobs.results.source import file_source
from hpcjobs.status.select import Selection


def read(folder, data):
    (folder / "metrics.jsonl").write_bytes(data)
    return curves.read_curves([folder / "metrics.jsonl"])


def as_lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


def test_damage_is_counted_and_the_rest_is_kept(tmp_path):
    found = read(
        tmp_path,
        b'\xef\xbb\xbf{"step": 1, "loss": 4, "eval": {"success": 0.5}, "version": 1, "phase": "warm"}\n'
        b'{"step": 2, "loss": NaN}\n\xff\xfe\xfd\n[1]\n\n{"loss": 9}\n{"step": 3, "loss": 2}\r\n'
        b'{"step": 4, "loss": 1' + b"0" * 400 + b'}\n{"step": 5, "lo',
    )
    assert list(found.lines) == ["loss", "eval.success"]
    drawn = [(step, None if math.isnan(value) else value) for step, value in found.lines["loss"].points]
    assert drawn == [(1, 4), (2, None), (3, 2), (4, None)]
    assert sorted(found.notes) == [
        "lines with no step left out: 1",
        "unreadable lines left out: 3",
        "values that are NaN or infinite: 2",
    ]


def test_a_resumed_run_replaces_the_steps_that_it_repeats(tmp_path):
    points = [(1, 5), (2, 4), (3, 9), (4, 9), (2, 3), (3, 2)]
    found = read(tmp_path, as_lines({"epoch": epoch, "loss": loss} for epoch, loss in points))
    assert found.lines == {"loss": curves.Line("epoch", [(1, 5), (2, 3), (3, 2)])}


def test_without_a_step_lines_are_counted(tmp_path):
    assert read(tmp_path, b'{"loss": 5}\n{"loss": 3}\n').lines == {
        "loss": curves.Line("line", [(1, 5), (2, 3)])
    }


def test_each_metric_is_thinned_by_itself(tmp_path):
    rows = ({"step": n, "loss": 2 * n} | ({"success": n} if n % 5000 == 7 else {}) for n in range(50_000))
    lines = read(tmp_path, as_lines(rows)).lines
    assert lines["success"].points == [(n, n) for n in range(7, 50_000, 5000)]
    points = lines["loss"].points
    assert curves.MAX_POINTS / 3 < len(points) <= curves.MAX_POINTS and points[-1][0] > 49_800
    assert all(value == pytest.approx(2 * step) for step, value in points)


def test_a_huge_file_is_named_and_a_pipe_is_not_waited_for(tmp_path):
    with (tmp_path / "metrics.jsonl").open("wb") as stream:
        stream.truncate(64 << 30)
    (note,) = curves.read_curves([tmp_path / "metrics.jsonl"]).notes
    (tmp_path / "metrics.jsonl").unlink()
    assert "metrics.jsonl has over 2 GiB" in note
    os.mkfifo(tmp_path / "metrics.jsonl")
    assert curves.read_curves([tmp_path / "metrics.jsonl"]) is None


def figures(folder, logs, **options):
    for name, rows in logs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(as_lines(rows))
    jobs = report_groups(file_source(f"{folder}/{{method}}/{{seed}}.jsonl", None), Selection(), [])
    (found,) = curve_plots.learning_curves(jobs, ReportOptions(**options))
    return [plot.figure for plot in found.plots]


def test_a_seed_that_stopped_with_its_task_learned_stays_in_the_mean(tmp_path):
    slow = [{"step": step, "success": step / 100} for step in (0, 50, 100)]
    quick = [{"step": 0, "success": 0}, {"step": 50, "success": 1}, {"step": 50, "stopped_early": 1}]
    (figure,) = figures(tmp_path, {"a/0.jsonl": slow, "a/1.jsonl": quick}, curves=["success"])
    (mean,) = figure.axes[0].lines
    assert list(mean.get_ydata()) == [0, 0.75, 1]


def test_seeds_are_aligned_by_step_and_one_that_died_is_not_in_the_mean(tmp_path):
    def log(steps, slope):
        return [{"step": step, "return": slope * step} for step in steps]

    logs = {
        "a/0.jsonl": log(range(0, 101, 10), 1),
        "a/1.jsonl": log(range(0, 101, 25), 3),
        "a/2.jsonl": log(range(0, 31, 10), 99),
        "b/0.jsonl": log(range(0, 101, 50), 5),
    }
    (figure,) = figures(tmp_path, logs, curves=["return"], labels=["b=Ours", "return=Return"])
    (axes,) = figure.axes
    dashed, mean, single = sorted(
        axes.lines, key=lambda line: (line.get_linestyle() == "-", -len(line.get_xdata()))
    )
    assert (dashed.get_xdata()[-1], list(single.get_ydata())) == (30, [0, 250, 500])
    assert mean.get_ydata() == pytest.approx(2 * mean.get_xdata())
    (band,) = axes.collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(200 + numpy.std([100, 300], ddof=1))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Ours (n=1/1)", "a (n=2/3)"]
    assert axes.get_ylabel() == "Return"


def test_success_and_loss_come_first_and_flat_lines_last(tmp_path):
    def row(n):
        others = {f"other_{k}": n * k for k in range(1, 7)}
        return {"step": n, "gamma": 0.99, **others, "value_loss": 9 - n, "success": n / 9}

    (figure,) = figures(tmp_path, {"a/0.jsonl": map(row, range(9))})
    names = [axes.get_ylabel() for axes in figure.axes]
    assert names[:2] == ["success", "value_loss"] and names[-1] == "gamma"
    done = invoke(tmp_path, ["report", "--from", "a/0.jsonl", "--curve", "value_los"])
    assert done.exit_code == 2 and 'Did you mean "value_loss"?' in done.stderr


def test_monitors_of_training_and_evaluation_stay_apart_and_the_result_comes_first(tmp_path):
    texts = {"a.csv": "step,success\n1,0.3\n", "metrics.jsonl": '{"step": 1, "success": 0.9}\n'}
    texts |= {"train.monitor.csv": "r,l,t\n10,5,1\n", "eval/monitor.csv": "r,l,t\n100,5,1\n"}
    (tmp_path / "eval").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    lines = curves.read_curves([tmp_path / name for name in texts]).lines
    assert [lines[name].points for name in ("success", "train/r", "eval/r")] == [
        [(1, 0.3)],
        [(5, 10)],
        [(5, 100)],
    ]
