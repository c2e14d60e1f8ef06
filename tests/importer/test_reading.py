"""Directives as sbatch reads them, and shell as bash splits it."""

import random
import shlex
import subprocess

import pytest

from hpcjobs.bash import parse_shell
from hpcjobs.errors import InputError
from hpcjobs.importer.lint import LintTarget, lint_script
from hpcjobs.importer.options import OPTIONS, SHORT, Array, parse_array, parse_megabytes, parse_minutes
from hpcjobs.importer.script import MAX_BYTES, MAX_WORDS, parse_script


def read(text):
    return parse_script(f"#!/bin/bash\n{text}\ntrue\n".encode(), "x")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#SBATCH -t 5 -N1 --mem 3G", {"time": "5", "nodes": "1", "mem": "3G"}),
        ("#SBATCH--time=5#five", {"time": "5"}),
        ("#SBATCH --constrain=a --cpus-per-t 2", {"constraint": "a", "cpus-per-task": "2"}),
        ("#SBATCH --time=1\n\n  # note\n#SLURM --time=2", {"time": "2"}),
        ("#SBATCH -J 'a #b' --comment=\"it's\"", {"job-name": "a #b", "comment": "it's"}),
        (r"#SBATCH -J 'a\'b'\#", {"job-name": "a'b#"}),
        ("#SBATCH -J=a", {"job-name": "=a"}),
        ("#SBATCH -Hs --exclusive", {"hold": None, "oversubscribe": None, "exclusive": None}),
        ("#SBATCH --time\n#SBATCH 5", {"time": "5"}),
        ('#SBATCH -H "" -t 5', {"hold": None}),
        ("#SBATCH --tasks-per-node=2 --gpu_cmode shared", {"ntasks-per-node": "2", "gpu_cmode": "shared"}),
        ("#SBATCH -c 1\n#SBATCH hetjob\n#SBATCH -c 2", {"cpus-per-task": "1"}),
        (" #SBATCH -t 1\n##SBATCH -t 2\nx=1\n#SBATCH -t 3", {}),
    ],
)
def test_directives(text, options):
    script = read(text)
    assert ({name: d.value for name, d in script.options.items()}, script.problems) == (options, ())


def test_any_spelling_of_any_options_reads_back():
    rng, letters = random.Random(0), {name: letter for letter, name in SHORT.items()}
    names = sorted(
        name for name in OPTIONS if OPTIONS[name] == "=" and name not in ("cluster", "tasks-per-node")
    )
    for _ in range(500):
        asked = {
            n: "v" + "".join(rng.choices("a1 #'\"\\$%=é:", k=rng.randrange(5))) for n in rng.sample(names, 4)
        }
        text = ""
        for name, value in asked.items():
            escaped = "".join("\\" + c if c in "'\"\\" else c for c in value)
            word = rng.choice(["'{}'", '"{}"']).format(escaped)
            starts = [
                f"--{name}=",
                f"--{name}\t",
                *([f"-{letters[name]}", f"-{letters[name]} "] if name in letters else []),
            ]
            text += rng.choice([" ", "\n#SBATCH ", " # it's\n\n# -x\n#SBATCH\t"]) + rng.choice(starts) + word
        script = read("#SBATCH" + text)
        assert ({name: d.value for name, d in script.options.items()}, script.problems) == (asked, ()), text


def test_any_bytes_give_findings_on_lines_that_exist():
    rng = random.Random(1)
    pieces = [
        *"\n\n\n '\"`\\#(){}<>|&;$=-:\r\t",
        "#SBATCH ",
        "--mem",
        "-a",
        "--gres=gpu:",
        "9" * 30,
        "<<E",
        "E",
    ]
    pieces += [
        "if ",
        "fi",
        "case ",
        " in ",
        "esac",
        "[[ ",
        " ]]",
        "$(",
        "${",
        "apptainer exec ",
        "echo ",
        "\udcff",
    ]
    for _ in range(1500):
        text = rng.choice(["#!/bin/bash\n", "#!", ""]) + "".join(rng.choices(pieces, k=rng.randrange(25)))
        script = parse_script(text.encode(errors="surrogateescape"), "x")
        for finding in lint_script(LintTarget(script, ()), ["shell-syntax"]):
            assert 1 <= finding.line <= len(script.lines), text
            assert finding.message.isprintable()


STATEMENTS = [
    "a=1 b 'c\n#d' \"e\n$(f ')')\" # g",
    "if a; then\n  b\nfi",
    "a &&\n  b |\n  c",
    "cat <<-'E' >x\n#SBATCH fi )\n\tE",
    "case $a in\n  a|b) c ;;\n  (d) e ;;\nesac",
    "f() {\n  a\n}",
    "function g { a; }",
    "x=(\n  a # it's\n  b\n)",
    "for ((i = 0; i < 1 << 2; i++)); do\n  a\ndone",
    "while read -r a; do b; done < <(c)",
    "[[ $a =~ (b|c) &&\n  d < e ]]",
    "x=$(cat <<E\n'\nE\n)",
    "a \\\n  ${b:-\"}\"} $'\\'' `c` ${#d} e#f",
    "(\n  a\n) 2>&1",
    "x=$(case a in a) b ;; esac)",
    "x=$(echo in case a fails)",
    "case a in a)# it's\n  b ;;\nesac",
    "[[ $a =~ ((b|c)d) ]] && x=$((e; f) | g)",
]


def test_statements_end_where_bash_ends_them():
    rng = random.Random(2)
    assert subprocess.run(["bash", "-n"], input="\n".join(STATEMENTS), text=True).returncode == 0
    for _ in range(200):
        chosen = rng.choices(STATEMENTS, k=4)
        text = "".join(statement + rng.choice(["\n", "\n\n# c\n"]) for statement in chosen)
        lines = text.split("\n")
        assert ["\n".join(lines[s.line - 1 : s.last_line]) for s in parse_shell(text).statements] == chosen


def test_functions_are_found_only_in_code():
    shell = parse_shell(
        "f() { a; }\nfunction g { b; }\npython <<E\nmain()\nE\necho 'h()'\nif (c); then d; fi"
    )
    assert shell.functions == {"f", "g"}


def test_words_keep_their_quotes():
    words = ["a b", "it's", "$(x)", "#", ""]
    (command,) = parse_shell(f"A=1 run {shlex.join(words)} >log").commands
    assert shlex.split(" ".join(command.texts)) == ["run", *words]


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("90", 90),
        ("10:00", 10),
        ("0:01", 1),
        ("2:00:00", 120),
        ("1-0", 1440),
        ("1-2:3", 1563),
        ("infinite", 0),
    ],
)
def test_times(text, minutes):
    assert parse_minutes(text) == minutes


def test_sizes_and_arrays():
    assert list(map(parse_megabytes, ["32G", "1gb", "500", "1k", "1.5G", "2GiB"])) == [
        32768,
        1024,
        500,
        1,
        None,
        None,
    ]
    assert parse_array("0-8:2,11%3") == Array((range(0, 9, 2), range(11, 12)), 3)
    assert parse_array("0-9:2,11%3").seeds == "0-8:2,11"


def test_limits():
    with pytest.raises(InputError, match="x: larger than 4 MiB"):
        parse_script(b"#" * (MAX_BYTES + 1), "x")
    with pytest.raises(InputError, match="x:2: over 10,000 words"):
        read("#SBATCH" + " -H" * (MAX_WORDS + 1))
    assert parse_shell("$(" * 5000 + ")" * 5000) is None
