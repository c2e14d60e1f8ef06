"""Slurm's replies from 22.05 to 25.11, and the words that we send it. No cluster is needed."""

import os
import random
import sys
from pathlib import Path

import pytest

from hpcjobs import slurm
from hpcjobs.slurm import Task, Unreachable

MARK = "|c0ffee|"
MONDAY, TUESDAY = "2026-06-22T09:00:00", "2026-06-23T09:00:00"


def queued(
    ids: str, state: str, status: str = "0", reason: str = "None", name: str = "fit", note: str = ""
) -> str:
    return (
        "".join(field + MARK for field in ("99", ids, state, status, reason, name, note or "(null)")) + "\n"
    )


def accounted(ids: str, state: str, status: str = "0:0", submit: str = MONDAY, name: str = "fit") -> str:
    return MARK.join((ids, state, status, "None", name, "", submit)) + "\n"


def states(reply: str) -> dict[str, list[str]]:
    return {key: [task.state for task in tasks] for key, tasks in slurm.parse_history(reply, MARK).items()}


def stand_in(folder: Path, program: str, code: str) -> None:
    path = folder / program
    path.write_text(f"#!{sys.executable}\nimport sys, time\n{code}\n")
    path.chmod(0o755)


@pytest.fixture
def bare_path(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The only folder on PATH, so that no real Slurm is asked."""
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("task", "outcome"),
    [
        (Task("1", "", "CANCELLED", signal=15), ("cancelled", "cancelled")),
        (Task("1", "", "TIMEOUT"), ("failed", "time-limit")),
        (Task("1", "", "OUT_OF_MEMORY", signal=125), ("failed", "out-of-memory")),
        (Task("1", "", "PREEMPTED"), ("failed", "preempted")),
        (Task("1", "", "NODE_FAIL"), ("failed", "node-failure")),
        (Task("1", "", "BOOT_FAIL"), ("failed", "node-failure")),
        (Task("1", "", "FAILED", signal=53), ("failed", "launch-failure")),
        (Task("1", "", "FAILED", "JobLaunchFailure", exit_code=1), ("failed", "launch-failure")),
        (Task("1", "", "FAILED", "JobLaunchFailure", signal=9), ("failed", "lost")),
        (Task("1", "", "FAILED", exit_code=53), ("failed", "lost")),
        (Task("1", "", "COMPLETED", exit_code=0), ("failed", "lost")),
    ],
)
def test_outcome_of_an_ended_task(task: Task, outcome: tuple[str, str]) -> None:
    assert (task.outcome, task.live, task.started, task.held, task.waiting) == (
        outcome,
        False,
        False,
        False,
        "",
    )


@pytest.mark.parametrize(
    ("state", "reason", "started", "held", "words"),
    [
        ("RUNNING", "", True, False, ""),
        ("COMPLETING", "JobHeldUser", True, False, "cleaning up"),
        ("SUSPENDED", "", True, False, "paused"),
        ("REQUEUED", "", False, False, "starts again"),
        ("REQUEUE_HOLD", "", False, True, "scontrol release 7_1"),
        ("EXPEDITING", "", False, False, "EXPEDITING"),
        ("PENDING", "", False, False, "scheduler"),
        ("PENDING", "Priority", False, False, "higher priority"),
        ("PENDING", "JobHeldUser", False, True, "scontrol release 7_1"),
        ("PENDING", "JobHeldAdmin", False, True, "administrator"),
        ("PENDING", "job requeued in held state", False, True, "scontrol release 7_1"),
        ("PENDING", "launch failed requeued held", False, True, "could not be started"),
        ("PENDING", "DependencyNeverSatisfied", False, False, "never start"),
        ("PENDING", "ReqNodeNotAvail, Reserved for maintenance", False, False, "maintenance;"),
        ("PENDING", "ReqNodeNotAvail, UnavailableNodes:n[1-2]", False, False, "down or reserved"),
        ("PENDING", "QOSMaxWallDurationPerJobLimit", False, False, "--time"),
        ("PENDING", "QOSMaxMemoryPerJob", False, False, "--mem"),
        ("PENDING", "QOSMaxGRESPerUser", False, False, "your running jobs"),
        ("PENDING", "AssocGrpCPUMinutesLimit", False, False, "allocation"),
        ("PENDING", "AssocGrpCPURunMinutesLimit", False, False, "group's running jobs"),
        ("PENDING", "Some {new} reason", False, False, "Some {new} reason"),
    ],
)
def test_a_live_task_says_why_it_waits(
    state: str, reason: str, started: bool, held: bool, words: str
) -> None:
    task = Task("7_1", "fit", state, reason)
    assert (task.live, task.outcome, task.started, task.held) == (True, None, started, held)
    assert words in task.waiting if words else not task.waiting


def test_queue_ignores_banners_and_expands_ranges() -> None:
    reply = "Maintenance on 5|6\n12_9 RUNNING" + queued("12_0", "RUNNING", note="hpcjobs:ab")
    reply += queued("12_[4-9:2,11%3]", "PENDING", reason="Resources") + queued("13", "PENDING") + "Goodbye\n"
    tasks = slurm.parse_queue(reply, MARK)
    assert list(tasks) == ["12_0", "12_4", "12_6", "12_8", "12_11", "13"]
    assert tasks["12_0"] == Task("12_0", "fit", "RUNNING", comment="hpcjobs:ab")
    assert tasks["12_6"] == Task("12_6", "fit", "PENDING", "Resources")


@pytest.mark.parametrize(
    ("until_22_05", "from_23_02", "exit_code", "signal"),
    [("0", "0:0", 0, None), ("768", "3:0", 3, None), ("4021", "0:53", None, 53), ("-2", "", None, None)],
)
def test_queue_exit_status(
    until_22_05: str, from_23_02: str, exit_code: int | None, signal: int | None
) -> None:
    for status in (until_22_05, from_23_02):
        task = slurm.parse_queue(queued("1", "FAILED", status), MARK)["1"]
        assert (task.exit_code, task.signal) == (exit_code, signal)


def test_no_name_or_comment_confuses_a_reply() -> None:
    chance = random.Random(0)
    pieces = ["|", "\n", "\r", " ", "\ufffd", "5_1", ".batch", "RUNNING", "hpcjobs:ab", "\n5_0|FAILED|1:0|"]
    for _ in range(200):
        names = {f"5_{n}": "".join(chance.choices(pieces, k=chance.randrange(1, 8))) for n in range(4)}
        queue = slurm.parse_queue(
            "".join(queued(k, "RUNNING", name=v, note=v) for k, v in names.items()), MARK
        )
        assert queue == {k: Task(k, v, "RUNNING", comment=v) for k, v in names.items()}
        history = slurm.parse_history(
            "".join(accounted(k, "RUNNING", name=v) for k, v in names.items()), MARK
        )
        assert history == {k: [Task(k, v, "RUNNING")] for k, v in names.items()}


def test_a_reply_that_was_cut_short_is_not_taken_for_a_shorter_queue() -> None:
    with pytest.raises(Unreachable, match="cut short"):
        slurm.parse_queue(queued("1", "RUNNING") + queued("2", "RUNNING")[:30], MARK)


def test_empty_replies() -> None:
    assert slurm.parse_queue("", MARK) == {}
    assert slurm.parse_history("A banner\n", MARK) == {}


def test_history_is_oldest_first_and_has_no_steps() -> None:
    reply = "A banner\n" + accounted("5_0", "CANCELLED by 1000", submit=TUESDAY)
    reply += accounted("5_0.batch", "CANCELLED", "0:15") + accounted("5_0.extern", "COMPLETED")
    reply += accounted("5_0", "PREEMPTED") + accounted("5_1", "FAILED") + accounted("5_[1-3:2%3]", "PENDING")
    assert states(reply) == {
        "5_0": ["PREEMPTED", "CANCELLED"],
        "5_1": ["PENDING", "FAILED"],
        "5_3": ["PENDING"],
    }


@pytest.mark.parametrize(
    ("job", "step", "state"),
    [
        ("FAILED", "batch", "OUT_OF_MEMORY"),
        ("FAILED", "extern", "FAILED"),
        ("REQUEUED", "batch", "REQUEUED"),
        ("CANCELLED", "batch", "CANCELLED"),
    ],
)
def test_a_batch_step_that_ran_out_of_memory(job: str, step: str, state: str) -> None:
    reply = accounted("5_0", job) + accounted(f"5_0.{step}", "OUT_OF_MEMORY", "0:125")
    assert states(reply + accounted("5_0", "FAILED", submit=TUESDAY)) == {"5_0": [state, "FAILED"]}


@pytest.mark.parametrize(("status", "exit_code"), [("9:0", 9), ("137:0", 137)], ids=["22.05", "25.11"])
def test_history_gives_exit_137_as_that_version_does(status: str, exit_code: int) -> None:
    (task,) = slurm.parse_history(accounted("5", "FAILED", status), MARK)["5"]
    assert (task.exit_code, task.signal) == (exit_code, None)


def test_ids_come_back_from_their_short_form() -> None:
    assert slurm.array_spec([5, 2, 0, 1, 1]) == "0-2,5"
    chance = random.Random(0)
    for _ in range(200):
        ids = {f"{chance.randint(8, 10)}_{chance.randrange(30)}" for _ in range(chance.randrange(60))} | {"3"}
        assert sorted(i for word in slurm.compress_ids(ids) for i in slurm.expand_ids(word)) == sorted(ids)


@pytest.mark.parametrize("indices", [[], [-1, 0]])
def test_an_impossible_array_is_refused(indices: list[int]) -> None:
    with pytest.raises(ValueError, match="index"):
        slurm.array_spec(indices)


@pytest.mark.parametrize("task_id", ["", "--me", "12_", "12_*", "12 13"])
def test_cancel_takes_nothing_but_task_ids(bare_path: Path, task_id: str) -> None:
    with pytest.raises(ValueError, match="not a Slurm task id"):
        slurm.cancel([task_id])


def test_a_recent_scancel_is_refused_and_exits_0(bare_path: Path) -> None:
    say = "print('scancel: error: Kill job error on job id 5_1: {}', file=sys.stderr)"
    stand_in(bare_path, "scancel", say.format("Job/step already completing or completed"))
    slurm.cancel(["5_1"])
    stand_in(bare_path, "scancel", say.format("Access/permission denied"))
    with pytest.raises(
        Unreachable, match=r"^scancel: Kill job error on job id 5_1: Access/permission denied$"
    ):
        slurm.cancel(["5_1"])


def test_without_slurm(bare_path: Path) -> None:
    for ask in (slurm.queue, slurm.history, slurm.cancel):
        assert not ask([])
        with pytest.raises(Unreachable, match="is not on PATH"):
            ask(["5"])
    assert slurm.max_array_size() == 1001


def test_a_sites_wrapper_that_hangs(bare_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    stand_in(bare_path, "squeue", "time.sleep(30)")
    monkeypatch.setattr(slurm, "TIMEOUT", 0.1)
    with pytest.raises(Unreachable, match=r"^squeue did not answer in 0\.1 s$"):
        slurm.queue(["ada"])


def test_a_sites_wrapper_that_fails_in_another_encoding(bare_path: Path) -> None:
    stand_in(
        bare_path, "sacct", r"sys.stderr.buffer.write(b'Hello\nsacct: error: ferm\xe9\nBye\n'); sys.exit(1)"
    )
    with pytest.raises(Unreachable, match=r"^sacct: ferm.$"):
        slurm.history(["5"])


def test_gpu_names() -> None:
    reply = (
        "(null)\ngpu:4\ngpu:no_consume:2\ngpu:4(S:0-1)\ngpu:h100:4(S:0,2),shard:h100:8\ngpu:3090:no_consume:1\n"
        "gpu:nvidia_h100_80gb_hbm3_1g.10gb:8(S:0-1),gpu:h100:2\n"
    )
    assert [slurm.parse_gpus(line) for line in reply.splitlines()] == [
        *({}, {"": 4}, {"": 2}, {"": 4}, {"h100": 4}, {"3090": 1}),
        {"nvidia_h100_80gb_hbm3_1g.10gb": 8, "h100": 2},
    ]


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ("", 1001),
        ("MaxArraySize            = 10000\nSchedulerParameters     = (null)\n", 10000),
        ("MaxArraySize            = 10000\nSchedulerParameters     = defer,max_array_tasks=500\n", 500),
        ("MaxArraySize            = 100\nSchedulerParameters     = max_array_tasks=500\n", 100),
        ("MaxArraySize            = 0\n", 0),
    ],
)
def test_array_size(config: str, size: int) -> None:
    assert slurm.parse_array_size(config) == size


def test_environment_keeps_only_the_way_to_the_controller(monkeypatch: pytest.MonkeyPatch) -> None:
    kept = {"PATH": "/bin", "SLURM_CONF": "/a", "SLURM_CONF_SERVER": "b", "SBATCH_ACCOUNT": "lab"}
    dropped = [
        "SLURM_JOB_ID",
        "SLURM_MEM_PER_CPU",
        "SBATCH_GRES",
        "SQUEUE_STATES",
        "SCANCEL_USER",
        "SRUN_DEBUG",
    ]
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", kept | dict.fromkeys(dropped, "x"))
        assert slurm.environment(keep=["SBATCH_ACCOUNT"]) == kept


def command(
    folder: str = "/p", logs: str = "/p/logs", *dependencies: str, test_only: bool = False
) -> list[str]:
    return slurm.sbatch_command(
        Path("/p/fit.sh"),
        script_args=["--token", "a b"],
        indices=[0, 1, 5],
        comment="hpcjobs:ab",
        folder=Path(folder),
        logs=Path(logs),
        job_name="fit",
        dependencies=dependencies,
        test_only=test_only,
    )


def test_sbatch_command() -> None:
    options = ["sbatch", "--parsable", "--array=0-1,5", "--comment=hpcjobs:ab", "--chdir=/p", "--export=ALL"]
    options += ["--output=/p/logs/fit_%A_%a.out", "--error=/p/logs/fit_%A_%a.err"]
    script = ["/p/fit.sh", "--token", "a b"]
    assert command() == options + script
    waits = ["--dependency=aftercorr:1,afterok:2_0", "--test-only"]
    assert command("/p", "/p/logs", "aftercorr:1", "afterok:2_0", test_only=True) == options + waits + script


def test_log_folders_that_slurm_would_misread() -> None:
    assert {"--chdir=/5%j", "--output=/5%%j/logs/fit_%A_%a.out"} <= set(command("/5%j", "/5%j/logs"))
    assert "--output=logs/fit_%A_%a.out" in command("/a\\b", "/a\\b/logs")
    with pytest.raises(ValueError, match="backslash"):
        command("/p", "/p/a\\b")


@pytest.mark.parametrize(
    ("reply", "job"),
    [
        ("123\n", "123"),
        ("123;fir\n", "123"),
        ("Submitted batch job 123\n", "123"),
        ("Submitted batch job 123 on cluster fir\n", "123"),
        ("Down on 2026-07-01 for 8 hours\n\x1b[0m123\r\nYou have 40 hours left\n", "123"),
        ("123\nSubmitted batch job 123\n", "123"),
        ("2026\n123\n", None),
        ("Job 123 to start at noon\n", None),
        ("", None),
    ],
)
def test_submitted_id(reply: str, job: str | None) -> None:
    assert slurm.submitted_id(reply) == job


@pytest.mark.parametrize(
    ("words", "possible"),
    [
        ("Socket timed out on send/recv operation", True),
        ("Zero Bytes were transmitted or received", True),
        ("Unable to contact slurm controller (receive failure)", True),
        ("Unexpected message received", True),
        ("Unable to contact slurm controller (connect failure)", False),
        ("Invalid job array specification", False),
    ],
)
def test_may_have_run(words: str, possible: bool) -> None:
    assert slurm.may_have_run(f"sbatch: error: Batch job submission failed: {words}\n") is possible
