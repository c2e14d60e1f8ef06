import re

import click
import pytest
from click.testing import CliRunner
from lab import HPCJOBS

from hpcjobs.cli import main


def commands(group, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield (*path, name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else ()


@pytest.mark.parametrize("words", [(), *commands(main)], ids=" ".join)
def test_every_help_has_an_example_of_its_own(words):
    example = CliRunner().invoke(main, [*words, "--help"]).output.partition("Example")[2]
    assert " ".join(["hpcjobs", *words]) in example.replace(" --on fir", "")


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("submit sc", ["score"]),
        ("submit score ", ["mode=", "fit.lr="]),
        ("submit score mode=", ["mode=fast", "mode=slow"]),
        ("status score mode=fast ", ["fit.lr="]),
        ("doctor ev", ["eval-rollout"]),
        ("submit -c broken.yaml ", []),
    ],
)
def test_the_tab_key_offers_jobs_and_parameters(lab, line, offers):
    lab.pipeline("    params: {mode: {default: fast, choices: [fast, slow]}}")
    env = {"_HPCJOBS_COMPLETE": "bash_complete", "COMP_WORDS": f"hpcjobs {line}"}
    program = [HPCJOBS[0], "-c", "from hpcjobs.cli import main; main(prog_name='hpcjobs')"]
    done = lab.run(program, env=env | {"COMP_CWORD": str(line.count(" ") + 1)})
    assert [row.partition(",")[2] for row in done.stdout.split()] == offers


def test_a_closed_pipe_is_no_error(lab):
    lab.configure("")
    lab("render", "train")  # The first one says that it has written the supervisor.
    done = lab.run(["bash", "-o", "pipefail", "-c", '"$@" | true', "bash", *HPCJOBS, "render", "train"])
    assert done.stderr == ""


def test_on_a_narrow_terminal_notes_go_below_their_rows(lab):
    lab.pipeline()
    lab.flag("fail_fit_0")
    lab("submit", "score", status=1)
    lines = lab("status", env={"COLUMNS": "50"}).stdout.splitlines()
    assert max(map(len, lines)) <= 50
    assert lines[2] == "  error: the command exited with status 1"


@pytest.mark.parametrize(("value", "is_coloured"), [("", True), ("1", False)])
@pytest.mark.slow
def test_no_color_is_obeyed_on_a_terminal(lab, value, is_coloured):
    lab.configure("jobs: {a: {command: [sh, -c, sleep 1, '{{ out }}']}}")
    on_a_terminal = [HPCJOBS[0], "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *HPCJOBS]
    for words in (["preflight", "a"], ["submit", "a"]):
        shown = lab.run(on_a_terminal + words, env={"NO_COLOR": value, "TERM": "xterm"}).stdout
        assert bool(re.search(r"\x1b\[3[1-6]m", shown)) == is_coloured
