import errno
import itertools
import json
import shlex
import subprocess
import sys
import threading

import pytest
from lab import CHECKOUT

from hpcjobs.training import Checkpoints

MANIFEST = "hpcjobs-checkpoint.json"


def save(checkpoints, *steps, text=None, **options):
    for step in steps:
        content = text or f"at {step}"
        checkpoints.save(step, lambda path, content=content: (path / "state").write_text(content), **options)


def resume(checkpoints, mode="auto"):
    loaded = [None]
    step = checkpoints.resume(mode, lambda path: loaded.append((path / "state").read_text()))
    return step, loaded[-1]


def names(folder):
    return {path.name for path in folder.iterdir()}


def steps(*numbers):
    return {f"step_{number}" for number in numbers}


def test_the_newest_two_stay_by_default(tmp_path):
    save(Checkpoints(tmp_path), 8, 9, 10, 11)
    assert names(tmp_path) == steps(10, 11)
    assert resume(Checkpoints(tmp_path)) == (11, "at 11")


def test_every_fifth_is_kept(tmp_path):
    save(Checkpoints(tmp_path, keep_last=1, keep_every=5), *range(5000, 65000, 5000))
    assert names(tmp_path) == steps(25000, 50000, 60000)


def test_interruptions_do_not_shift_which_are_kept(tmp_path):
    for step in range(10, 130, 10):
        checkpoints = Checkpoints(tmp_path, keep_last=1, keep_every=5)
        resume(checkpoints)
        save(checkpoints, step - 3, counts=False)
        save(checkpoints, step)
    assert names(tmp_path) == steps(50, 100, 120)


@pytest.mark.parametrize("turns", [(True, True), (True, False), (False, True), (True, False, True)])
def test_a_step_that_is_saved_again_counts_once(tmp_path, turns):
    checkpoints = Checkpoints(tmp_path, keep_last=1, keep_every=2)
    for step, counts in itertools.product(range(1, 6), turns):
        save(checkpoints, step, counts=counts)
    assert names(tmp_path) == steps(2, 4, 5)


def test_a_failed_write_leaves_all_as_it_was(tmp_path):
    def write(path):
        (path / "state").write_text("hal")
        raise OSError(errno.ENOSPC, "No space left on device")

    checkpoints = Checkpoints(tmp_path, keep_last=1)
    save(checkpoints, 1)
    with pytest.raises(OSError, match="No space"):
        checkpoints.save(2, write)
    assert names(tmp_path) == steps(1)
    assert resume(checkpoints) == (1, "at 1")


KILLED_SAVE = """
import itertools, os, signal, sys
from hpcjobs.training import Checkpoints

folder, step, last = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
changes = itertools.count()

def die(event, arguments):
    changing = event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
    if (changing or (event == "open" and arguments[1] == "w")) and next(changes) == last:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
Checkpoints(folder, keep_last=1).save(step, lambda path: (path / "state").write_text("new"))
"""


@pytest.mark.parametrize("step", [1, 2], ids=["the same step", "the next step"])
def test_a_kill_before_any_change_to_a_file_leaves_the_old_or_the_new(tmp_path, capsys, step):
    found = set()
    for last in itertools.count():
        folder = tmp_path / str(last)
        save(Checkpoints(folder), 1, text="old")
        done = subprocess.run(
            [sys.executable, "-BSc", KILLED_SAVE, folder, str(step), str(last)], cwd=CHECKOUT
        )
        if done.returncode == 0:
            break
        assert done.returncode == -9
        found.add(resume(Checkpoints(folder)))
        assert names(folder) <= steps(1, 2)
    assert found == {(1, "old"), (step, "new")}
    assert "warning" not in capsys.readouterr().err


def test_auto_starts_afresh_where_there_is_no_folder(tmp_path, capsys):
    assert resume(Checkpoints(tmp_path / "none")) == (None, None)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("state", "at", "state has 2 bytes, not 4"),
        ("state", "at 7", "state has changed"),
        ("state", None, "state: No such file"),
        (MANIFEST, None, f"{MANIFEST}: No such file"),
        (MANIFEST, '{"form', f"{MANIFEST} is garbled"),
        (MANIFEST, '{"format": 1}', f"{MANIFEST} is garbled"),
    ],
)
def test_auto_passes_over_a_damaged_one_and_says_so(tmp_path, capsys, name, content, reason):
    save(Checkpoints(tmp_path), 1, 2)
    (tmp_path / "step_2" / name).unlink()
    if content:
        (tmp_path / "step_2" / name).write_text(content)
    assert resume(Checkpoints(tmp_path)) == (1, "at 1")
    assert f"passing over {tmp_path}/step_2, which is damaged: {reason}" in capsys.readouterr().err
    assert names(tmp_path / "set_aside_1") == steps(2)


def test_auto_says_when_all_are_damaged(tmp_path, capsys):
    save(Checkpoints(tmp_path), 1)
    (tmp_path / "step_1/state").write_text("")
    assert resume(Checkpoints(tmp_path)) == (None, None)
    assert "has no complete checkpoint; starting afresh" in capsys.readouterr().err


def test_auto_passes_over_one_that_the_program_cannot_read(tmp_path, capsys):
    save(Checkpoints(tmp_path), 1, text="{}")
    save(Checkpoints(tmp_path), 2)
    assert Checkpoints(tmp_path).resume("auto", lambda path: json.loads((path / "state").read_text())) == 1
    assert "step_2, which cannot be read: JSONDecodeError" in capsys.readouterr().err


def test_a_program_that_can_read_none_fails_and_does_not_start_afresh(tmp_path):
    save(Checkpoints(tmp_path), 1, 2)
    with pytest.raises(FileNotFoundError, match=r"step_2/model\.pt"):
        Checkpoints(tmp_path).resume("auto", lambda path: (path / "model.pt").read_bytes())
    assert names(tmp_path) == steps(1, 2)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    save(Checkpoints(tmp_path), 1)
    manifest = tmp_path / "step_1" / MANIFEST
    assert json.loads(manifest.read_text())["format"] == 1
    manifest.write_text('{"format": 2}')
    with pytest.raises(RuntimeError, match="Upgrade hpcjobs"):
        resume(Checkpoints(tmp_path))
    assert names(tmp_path) == steps(1)


def test_disable_starts_afresh_and_deletes_nothing(tmp_path):
    save(Checkpoints(tmp_path), 10, 20)
    checkpoints = Checkpoints(tmp_path)
    assert resume(checkpoints, "disable") == (None, None)
    save(checkpoints, 1)
    assert resume(checkpoints) == (1, "at 1")
    assert names(tmp_path / "set_aside_1") == steps(10, 20)


def test_a_path_goes_back_and_sets_the_later_ones_aside(tmp_path):
    save(Checkpoints(tmp_path, keep_last=3), 1, 2, 3)
    assert resume(Checkpoints(tmp_path), str(tmp_path / "step_2")) == (2, "at 2")
    assert names(tmp_path) == steps(1, 2) | {"set_aside_1"}


@pytest.mark.parametrize(("attempt", "step"), [("1", 5), ("2", 8)])
def test_a_restarted_job_is_not_sent_back_to_its_path(tmp_path, monkeypatch, attempt, step):
    save(Checkpoints(tmp_path / "other"), 5)
    first = Checkpoints(tmp_path / "own")
    assert resume(first, tmp_path / "other/step_5") == (5, "at 5")
    save(first, 6, 7, 8)
    monkeypatch.setenv("HPCJOBS_ATTEMPT", attempt)
    assert resume(Checkpoints(tmp_path / "own"), tmp_path / "other/step_5") == (step, f"at {step}")
    assert names(tmp_path / "other") == steps(5)


@pytest.mark.parametrize("mode", ["latest", "", None, ".", "step_2"])
def test_anything_else_to_resume_from_is_refused(tmp_path, monkeypatch, mode):
    monkeypatch.chdir(tmp_path)
    save(Checkpoints(tmp_path), 1, 2)
    (tmp_path / "step_2/state").write_text("")
    with pytest.raises(ValueError, match="resume must be 'auto', 'disable' or"):
        resume(Checkpoints(tmp_path), mode)
    assert names(tmp_path) == steps(1, 2)


def test_files_in_subfolders_are_checked_too(tmp_path):
    def write(path):
        (path / "shards").mkdir()
        (path / "shards/0").write_text("weights")

    (Checkpoints(tmp_path).save(1, write) / "shards/0").write_text("")
    with pytest.raises(ValueError, match="shards/0 has 0 bytes"):
        resume(Checkpoints(tmp_path), tmp_path / "step_1")


def test_an_empty_checkpoint_is_refused(tmp_path):
    with pytest.raises(ValueError, match="write must put a file"):
        Checkpoints(tmp_path).save(1, lambda path: None)
    assert names(tmp_path) == set()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("keep_last", 0),
        ("keep_every", -1),
        ("push", "cp 'a"),
        ("push", " "),
        ("push", 3),
        ("push_timeout", 0),
    ],
)
def test_a_bad_setting_is_refused_by_name(tmp_path, name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        Checkpoints(tmp_path, **{"push": "true", name: value})


def test_a_function_gets_each_complete_checkpoint(tmp_path):
    pushed = {}
    save(Checkpoints(tmp_path, push=lambda path: pushed.update({path.name: names(path)})), 1, 2)
    assert pushed == {"step_1": {"state", MANIFEST}, "step_2": {"state", MANIFEST}}


@pytest.mark.parametrize("command", ["cp -r {} FAR", 'sh -c \'cp -r "$1" "$0"\' FAR'])
def test_what_a_command_has_pushed_can_be_resumed(tmp_path, command):
    (far := tmp_path / "far").mkdir()
    save(Checkpoints(tmp_path / "two words", push=command.replace("FAR", shlex.quote(str(far)))), 1, 2, 3)
    assert names(far) == steps(1, 2, 3)
    assert resume(Checkpoints(tmp_path / "new"), far / "step_1") == (1, "at 1")


def refused(path):
    raise ConnectionError("401 for token 0123456789")


@pytest.mark.parametrize(
    ("push", "timeout", "reason"),
    [
        (refused, 60, "ConnectionError: 401 for token $HUB_TOKEN"),
        (lambda path: sys.exit(1), 60, "SystemExit: 1"),
        (["sh", "-c", "exit 3", "0123456789"], 60, "sh exited with status 3"),
        ("./no-such-program", 60, "FileNotFoundError"),
        (["sh", "-c", "sleep 600"], 0.1, "sh was ended after 0.1 s"),
    ],
)
def test_training_goes_on_after_a_failed_push(tmp_path, monkeypatch, capsys, push, timeout, reason):
    monkeypatch.setenv("HUB_TOKEN", "0123456789")
    save(Checkpoints(tmp_path, push=push, push_timeout=timeout), 1, 2)
    said = capsys.readouterr().err
    assert said.count(f"was not pushed ({reason}") == 2
    assert "0123456789" not in said
    assert resume(Checkpoints(tmp_path)) == (2, "at 2")


def test_a_stuck_function_is_left_behind(tmp_path, capsys):
    released = threading.Event()
    save(Checkpoints(tmp_path, push=lambda path: released.wait(), push_timeout=0.05), 1)
    released.set()
    assert "not pushed (no end after 0.05 s); training goes on" in capsys.readouterr().err


def test_a_preflight_pushes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCJOBS_PREFLIGHT", str(tmp_path / "checks"))
    pushed = []
    save(Checkpoints(tmp_path, push=pushed.append), 1)
    assert (pushed, names(tmp_path)) == ([], steps(1))
