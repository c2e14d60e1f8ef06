import json
import math
import os

from hpcjobs.results.report import curves


def read(folder, data):
    (folder / "metrics.jsonl").write_bytes(data)
    return curves.read_curves(folder)


def test_damage_is_counted_and_the_rest_is_kept(tmp_path):
    found = read(
        tmp_path,
        b'\xef\xbb\xbf{"step": 1, "loss": 4, "eval": {"success": 0.5}, "version": 1, "phase": "warm"}\n'
        b'{"step": 2, "loss": NaN}\n\xff\xfe\xfd\n[1]\n\n{"loss": 9}\n{"step": 3, "loss": 2}\r\n'
        b'{"step": 4, "loss": 1' + b"0" * 400 + b'}\n{"step": 5, "lo',
    )
    assert list(found.lines) == ["loss", "eval.success"]
    drawn = [(step, None if math.isnan(value) else value) for step, value in found.lines["loss"]]
    assert drawn == [(1, 4), (2, None), (3, 2), (4, None)]
    assert found.notes == [
        "unreadable lines left out: 3",
        "values that are NaN or infinite: 2",
        "lines with no step left out: 1",
    ]


def test_a_resumed_run_replaces_the_steps_that_it_repeats(tmp_path):
    rows = [{"epoch": epoch, "loss": loss} for epoch, loss in [(1, 5), (2, 4), (3, 9), (2, 3), (3, 2)]]
    found = read(tmp_path, "\n".join(map(json.dumps, rows)).encode())
    assert (found.axis, found.lines) == ("epoch", {"loss": [(1, 5), (2, 3), (3, 2)]})


def test_without_a_step_lines_are_counted(tmp_path):
    found = read(tmp_path, b'{"loss": 5}\n{"loss": 3}\n')
    assert (found.axis, found.lines) == ("line", {"loss": [(1, 5), (2, 3)]})


def test_thinning_keeps_a_spike(tmp_path):
    rows = (b'{"step": %d, "loss": %d}\n' % (step, 99 if step == 7777 else 1) for step in range(20_000))
    points = read(tmp_path, b"".join(rows)).lines["loss"]
    assert (7777, 99) in points
    assert len(points) <= curves.MAX_POINTS + 2


def test_a_huge_file_is_sampled_from_end_to_end(tmp_path):
    with (tmp_path / "metrics.jsonl").open("wb") as stream:
        stream.write(b'{"step": 0, "loss": 3}\n')
        stream.seek(64 << 30)  # A hole, which is also one endless line.
        stream.write(b'\n{"step": 900, "loss": 1}\n')
    found = curves.read_curves(tmp_path)
    (tmp_path / "metrics.jsonl").unlink()
    assert found.lines == {"loss": [(0, 3), (900, 1)]}
    assert found.notes == ["sampled evenly from 65536 MiB"]


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "metrics.jsonl")
    assert curves.read_curves(tmp_path) is None
