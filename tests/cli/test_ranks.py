"""A command on several ranks, on this machine."""

import pytest


@pytest.mark.parametrize(
    ("second_rank", "cause"),
    [
        ("sleep 1; touch late", None),
        ("sleep 1; exit 3", "error"),
        ("kill -9 $$", "worker-lost"),
        ("sleep 99", "hang"),
    ],
)
@pytest.mark.slow
def test_the_run_is_not_over_when_the_first_rank_is(lab, second_rank, cause):
    command = f"if ((PET_NODE_RANK)); then {second_rank}; fi"
    job = f"command: '{command}', torchrun: true, resources: {{nodes: 2}}"
    lab.configure(f"watchdog: 4s\nrestarts: 0\njobs: {{a: {{{job}}}}}")
    lab("submit", "a", status=int(bool(cause)))
    assert (lab.one("a")["cause"], (lab.folder / "late").exists()) == (cause, cause is None)
