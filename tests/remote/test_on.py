import contextlib
import json
import os
import shlex
import sys

import pytest
from lab import AWKWARD, HPCJOBS, awkward_jobs
from laptop import Laptop
from testbed import needs
from testbed.sshd import SshServer, login_variables
from testbed.user import PlainUser

pytestmark = pytest.mark.slow


def files_there(laptop, host="east"):
    found = (
        path.relative_to(laptop.there(host)) for path in laptop.there(host).rglob("*") if not path.is_dir()
    )
    return {str(path) for path in found if path.parts[0] not in (".hpcjobs", "outputs", ".git")}


def send(laptop, status=0):
    return laptop("--on", "east", "submit", "fit", "--dry-run", status=status).stderr


def test_commands_share_one_connection_and_statuses_and_advice_come_back(laptop):
    (laptop.server.homes["east"] / "fail_1").touch()
    relay = laptop.server.relays["east"]
    relay.cut()
    before = relay.connections
    said = laptop("--on", "east", "submit", "fit", "--seeds", "0-1", status=1).stderr
    assert "hpcjobs --on east retry fit --seeds 1" in said
    shown = laptop("--on", "east", "status", "--json").stdout
    assert [run["state"] for run in json.loads(shown)["runs"]] == ["done", "failed"]
    explained = laptop("--on", "east", "explain").stdout
    assert "the loss is wrong" in explained and "hpcjobs --on east retry fit" in explained
    assert "the loss is wrong" in laptop("--on", "east", "logs", "fit", "--follow").stdout
    assert 'unknown job "fot"' in laptop.refuses("--on", "east", "cancel", "fot")
    (laptop.server.homes["east"] / "fail_1").unlink()
    laptop("--on", "east", "retry")
    assert (
        laptop("--on", "east", "shell", "fit", "--", "bash", "-c", "cat; exit 7", status=7, input="hi").stdout
        == "hi"
    )
    assert "PASS" in laptop("--on", "east", "doctor", "fit", status=None).stdout
    assert relay.connections == before + 1


def test_a_terminal_is_handed_over():
    # sshd gives a terminal to the group tty. A plain user can do that only if it seems to be its own.
    as_tty = ["unshare", f"--map-user={PlainUser.find().uid}", "--map-group=tty"]
    with contextlib.closing(SshServer({"east": login_variables()}, as_tty)) as server:
        laptop = Laptop(server)
        laptop.project("sites: {east: {site: local}}")
        words = [*HPCJOBS, "--on", "east", "shell", "fit", "--", "bash", "-c", "test -t 0 && exit 9"]
        laptop.run(["script", "-qec", shlex.join(words), "/dev/null"], status=9, env={"SHELL": "/bin/bash"})


@pytest.mark.parametrize("shell", ["bash", "tcsh"])
def test_arguments_arrive_as_typed(laptop, shell):
    needs.programs(shell)
    jobs, program, words = awkward_jobs()
    laptop.project("sites: {east: {site: local}}", f"jobs: {json.dumps({'words': jobs['words']})}\n")
    laptop.write("given.py", program)
    with laptop.server.login_changed("exec bash -c", f"exec {shell} -c"):
        laptop("--on", "east", "submit", "words", *words)
    (given,) = laptop.there("east").glob("outputs/hpc/runs/words/*/seed_0/given.json")
    assert json.loads(given.read_text()) == [AWKWARD, AWKWARD]
    assert not list(laptop.server.root.rglob("pwned"))


@pytest.mark.parametrize("has_repository", [True, False])
def test_what_is_ignored_secret_or_personal_stays_here(laptop, has_repository):
    laptop.project("sites: {east: {site: local}, west: {secrets_file: west.txt}}\nsecrets_file: keys.txt\n")
    stays = [
        "big/data.bin",
        "keys.txt",
        "west.txt",
        ".env",
        "hpcjobs.local.yaml",
        "env/pyvenv.cfg",
        "env/a.py",
    ]
    goes = ["uv.lock", 'a b/#it\'s "x".py', "-rf", "new\nline.py", "tokenizer.py"]
    for name in [*stays, *goes]:
        laptop.write(name, "")
    laptop.write(".gitignore", "big/\n")
    if has_repository:
        laptop.commit()
        laptop.write("sub/module.py", "")
        laptop.git("-C", "sub", "init", "-q")
        goes.append("sub/module.py")
    for name in ("hf_token.txt", "hf_token", "kaggle.json", ".pypirc"):
        laptop.write(name, "")
    os.symlink("/etc", laptop.folder / "data")
    os.symlink("fit.py", laptop.folder / "link.py")
    said = laptop("--on", "east", "render", "fit").stderr
    assert files_there(laptop) == {*goes, "link.py", ".gitignore", "fit.py", "model.py", "hpcjobs.yaml"}
    assert "hf_token.txt is not sent" in said and "data is not sent" in said
    assert laptop("--on", "east", "render", "fit").stderr == ""


def test_what_was_edited_or_made_there_is_never_overwritten_or_deleted(laptop):
    for name in ("old.py", "edited.py", "turns/into_a_file.py", "later_ignored.txt"):
        laptop.write(name, "1")
    send(laptop)
    for name in ("model.py", "edited.py", "notes.txt"):
        laptop.write_there("east", name, "theirs")
    for name in ("old.py", "edited.py", "turns/into_a_file.py"):
        (laptop.folder / name).unlink()
    (laptop.folder / "turns").rmdir()
    laptop.write("turns", "a file")
    laptop.write(".gitignore", "later_ignored.txt")
    laptop.there("east", "fit.py").unlink()  # As by a purge.
    said = send(laptop)
    assert "edited there, and not yours: model.py" in said and "no longer sent: later_ignored.txt" in said
    kept = {"fit.py", "hpcjobs.yaml", ".gitignore", "turns"}
    assert files_there(laptop) == {*kept, "model.py", "edited.py", "notes.txt"}
    for name in ("model.py", "notes.txt", "more.py"):
        laptop.write(name, "mine")
    said = send(laptop, status=1)
    assert "model.py and notes.txt" in said and "nothing was sent" in said
    assert not laptop.there("east", "more.py").exists()
    assert {laptop.there("east", name).read_text() for name in ("model.py", "notes.txt")} == {"theirs"}
    for name in ("model.py", "notes.txt"):
        laptop.there("east", name).unlink()
    send(laptop)
    assert laptop.there("east", "model.py").read_text() == "mine"


def test_a_clone_over_there_is_brought_up_to_date_and_runs_name_this_commit(laptop):
    laptop.commit()
    laptop.git("clone", "-q", ".", laptop.there("east"))
    laptop.write("model.py", "SCALE = 20\n")
    laptop.commit()
    laptop.write("model.py", "SCALE = 30\n")
    laptop("--on", "east", "submit", "fit")
    (path,) = laptop.there("east").glob("outputs/hpc/records/fit/*/seed_0/attempt_1/provenance.json")
    provenance = json.loads(path.read_text())
    assert provenance["commit"] == laptop.git("rev-parse", "HEAD") and provenance["changes"]
    assert json.loads((path.parent / "result.json").read_text()) == {"score": 30}


def test_settings_and_scripts_that_were_sent_are_part_of_the_snapshot(laptop):
    laptop.write("config.json", "{}")
    laptop.write("launch", "#!/bin/sh").chmod(0o755)
    laptop.write(
        "some.sbatch", '#!/bin/bash\n#SBATCH --mem=200M\n./launch && cp config.json "$HOME/seen.json"'
    )
    laptop("--on", "east", "submit", "some.sbatch")
    (snapshot,) = laptop.there("east").glob("outputs/hpc/snapshots/*/")
    assert all(p.is_file() and not p.is_symlink() for p in (snapshot / "config.json", snapshot / "launch"))
    assert (laptop.server.homes["east"] / "seen.json").exists()


def test_nothing_is_submitted_from_a_folder_that_is_half_filled(laptop):
    send(laptop)
    marker = laptop.there("east", ".hpcjobs/transfers/received.json")
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"tree": ""}))
    by_hand = f"cd {shlex.quote(str(laptop.there('east')))} && bash -lc 'hpcjobs submit fit'"
    assert "a sending was cut off" in laptop.run(["ssh", "east", by_hand], status=1).stderr
    laptop("--on", "east", "submit", "fit")


def test_bad_input_gets_one_message(laptop):
    assert 'unknown remote "eats". Did you mean "east"?' in laptop.refuses("--on", "eats", "status")
    assert "could not log in to stranger" in laptop.fails("--on", "stranger", "status")
    assert "start with `hpcjobs --on east submit`" in laptop.refuses("--on", "east", "status")
    assert "Leave out --on" in laptop.refuses("--on", "east", "pull", "east")
    assert "No such option" in laptop("--on", "stranger", "status", "--nope", status=2).stderr
    assert "--follow" in laptop("--on", "stranger", "logs", "--help").stdout
    for fields, message in {
        "dir: '~'": "a folder of its own",
        "dir: $NOWHERE/x": "needs $NOWHERE",
        "host: -oProxyCommand=x": "hpcjobs.local.yaml:1: host is a name",
    }.items():
        laptop.write("hpcjobs.local.yaml", f"remotes: {{east: {{{fields}}}}}")
        assert message in laptop.refuses("--on", "east", "submit", "fit")


def test_a_start_up_file_that_prints_is_named(laptop):
    with laptop.server.login_changed('command="', 'command="echo hello; '):
        assert "start-up file on west prints text" in laptop.fails("--on", "west", "submit", "fit")


def test_a_full_disk_gets_one_message_and_leaves_the_code_as_it_was():
    disk = f"/tmp/hpcjobs-small-{os.getpid()}"
    mount = f'mkdir {disk}; mount -t tmpfs -o size=1m tmpfs {disk}; exec unshare --map-user="$0" "$@"'

    server = SshServer(
        {"east": login_variables()}, ["unshare", "-rm", "bash", "-ec", mount, str(PlainUser.find().uid)]
    )
    try:
        laptop = Laptop(server)
        laptop.project("sites: {east: {site: local}}")
        laptop.write("hpcjobs.local.yaml", f"remotes: {{east: {{dir: {disk}/project}}}}")
        send(laptop)
        laptop.write("model.py", "SCALE = 20\n")
        laptop.write("weights.bin", "x" * (2 << 20))
        assert "no room left on the disk" in laptop.fails("--on", "east", "submit", "fit")
        assert laptop.run(["ssh", "east", f"cat {disk}/project/model.py"]).stdout == "SCALE = 10\n"
        (laptop.folder / "weights.bin").unlink()
        laptop("--on", "east", "submit", "fit")
    finally:
        server.close()
        os.rmdir(disk)


@pytest.mark.install
def test_a_missing_or_different_hpcjobs_gets_the_command_that_installs_this_one():
    passed = {k: v for k, v in os.environ.items() if k.startswith("PIP_") or k.lower().endswith("_proxy")}
    server = SshServer({"east": {"PATH": "/usr/bin:/bin", **passed}})
    try:
        laptop = Laptop(server)
        laptop.project("sites: {east: {site: local}}")
        advice = "To install this one there: hpcjobs --on east install"
        assert all(words in laptop.fails("--on", "east", "status") for words in ("has no hpcjobs", advice))
        # A venv that sees the tests' packages, so that only hpcjobs itself has to be installed.
        venv = server.homes["east"] / "my env"
        laptop.run([sys.executable, "-m", "venv", venv])
        (packages,) = venv.glob("lib/*/site-packages")
        (packages / "tests.pth").write_text(next(p for p in sys.path if p.endswith("site-packages")))
        laptop.write("hpcjobs.local.yaml", "remotes: {east: {hpcjobs: ~/my env/bin/hpcjobs}}")
        laptop("--on", "east", "install")
        laptop("--on", "east", "submit", "fit")
        with (packages / "hpcjobs/slurm.py").open("a") as source:
            source.write("# of another commit\n")
        assert all(words in laptop.fails("--on", "east", "status") for words in ("another hpcjobs", advice))
        laptop("--on", "east", "install")
        assert "done" in laptop("--on", "east", "status").stdout
    finally:
        server.close()
