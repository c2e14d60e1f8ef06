"""`clean`, `status` and `cancel` where nothing can be written, or nothing removed."""

import errno
import os
import shlex
from pathlib import Path

import pytest
from lab import HPCJOBS

# Without these, root is bound by permissions like anyone else.
AS_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []
BIG = "head -c 300000 /dev/zero > {{ out }}/big"


def on_small_disk(lab, script):
    """Run the script in a copy of the project, on a tmpfs that only it sees."""
    if lab.run(["unshare", "-rm", "true"], status=None).returncode:
        pytest.skip("no user namespaces, so no tmpfs can be mounted")
    start = f"""
        mkdir disk; mount -t tmpfs -o size=2m,nr_inodes=300 tmpfs disk; cp hpcjobs.yaml disk; cd disk
        hpcjobs() {{ {shlex.join(HPCJOBS)} "$@"; }}
        fill() {{ cat /dev/zero > filler || for i in $(seq 300); do touch "filler$i" || break; done; }}
    """
    return lab.run(["unshare", "-rm", "bash", "-ec", start + script], timeout=120)


def test_with_no_block_and_no_inode_left_runs_are_shown_cancelled_and_cleaned(lab):
    lab.configure(f"""
        jobs:
          fit: {{command: "{BIG}"}}
          slow: {{command: "touch ../started; sleep 100", needs: fit}}
    """)
    script = """
        hpcjobs submit slow >/dev/null 2>&1 &
        until [[ -e ../started ]]; do sleep 0.1; done
        fill
        hpcjobs status
        hpcjobs cancel
        wait
        fill
        hpcjobs clean fit --yes
        find outputs/hpc/runs/fit -type f -printf '%f has %s\\n'
    """
    done = on_small_disk(lab, script)
    assert "running" in done.stdout
    assert done.stdout.count(" has ") == done.stdout.count(".hpcjobs-cleaned has 0") == 1


def test_the_file_that_filled_the_disk_can_be_cleaned(lab):
    lab.configure('jobs: {j: {command: "sleep 0.1; cat /dev/zero > {{ out }}/checkpoint"}}')
    script = "hpcjobs submit j || hpcjobs clean j --yes; head -c 1500000 /dev/zero > room"
    assert "Removed" in on_small_disk(lab, script).stderr


@pytest.fixture
def over_quota(monkeypatch):
    """As far beyond a quota on files as no removal makes up for."""

    def refuse(path, *_, **__):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT), str(path))

    return lambda: [monkeypatch.setattr(Path, name, refuse) for name in ("mkdir", "touch", "write_bytes")]


def test_over_quota_a_run_is_still_marked_and_a_linked_file_is_not_emptied(lab, over_quota):
    lab.configure('jobs: {j: {command: "echo data > {{ out }}/a; ln {{ out }}/a mine"}}')
    lab("submit", "j")
    over_quota()
    lab("clean", "j", "--yes")
    assert os.listdir(lab.out("j")) == [".hpcjobs-cleaned"]
    assert (lab.folder / "mine").read_text() == "data\n"


def test_cancel_says_when_it_needs_a_record_that_it_cannot_write(lab, over_quota):
    lab.pipeline()
    lab.flag("hold_fit_0")
    lab.spawn("submit", "score")
    lab.until(lambda: lab.starts("fit", 0))
    over_quota()
    assert "score seed 0 could not be cancelled" in lab("cancel", "score", status=1).stderr


def test_a_runs_read_only_folders_go_and_those_that_the_user_protected_stay(lab):
    command = f"{BIG}; cd {{{{ out }}}}; mkdir -p data/a; touch data/a/f metrics.jsonl; chmod -R a-w ."
    lab.configure(f'jobs: {{j: {{command: "{command}; chmod u+w ."}}}}')
    lab("submit", "j", "--seeds", "0-1")
    lab.out("j", 1).chmod(0o555)
    assert "made read-only after these runs" in lab.run([*AS_USER, *HPCJOBS, "clean", "--yes"]).stderr
    assert sorted(os.listdir(lab.out("j", 0))) == [".hpcjobs-cleaned", "metrics.jsonl"]
    assert (lab.out("j", 1) / "data/a/f").exists()


def test_a_file_that_cannot_be_removed_does_not_keep_the_others(lab, monkeypatch):
    lab.configure(f'jobs: {{j: {{command: "touch {{{{ out }}}}/a; {BIG}"}}}}')
    lab("submit", "j", "--seeds", "0-1")
    stuck, unlink = lab.out("j", 0) / "a", Path.unlink

    def refuse(path, **options):
        if path == stuck:
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), str(path))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", refuse)
    assert "seed_0/a: Device or resource busy" in lab("clean", "--yes", status=1).stderr
    assert list(lab.folder.glob("outputs/hpc/runs/j/*/*/[!.]*")) == [stuck]
