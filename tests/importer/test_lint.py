"""One script for each way to break a rule, and correct ones that look like them."""

import json
import re
from pathlib import Path

import pytest
import yaml
from lab import CHECKOUT

from hpcjobs.config.document import YamlNode
from hpcjobs.config.sites import find_site
from hpcjobs.importer.lint import RULES, LintTarget, lint_script
from hpcjobs.importer.script import parse_script

KEY = "0123456789abcdef" * 2 + "01234567"
SLICE = "#SBATCH --gpus=nvidia_h100_80gb_hbm3_1g.10gb"
# The rule, its severity, and a script whose last line but one breaks it, unless the line is given.
BROKEN = [
    ("bad-directive", "error", "#SBATCH -J two words"),
    ("bad-directive", "error", "#SBATCH \u2013mem=1G"),
    ("bad-directive", "error", "#SBATCH --gpu=1"),
    ("bad-directive", "error", "#SBATCH --exclusive user"),
    ("bad-directive", "error", "#SBATCH -J it's"),
    ("bad-directive", "error", "#SBATCH --mail-user --time=5"),
    ("late-directive", "error", "set -e\n#SBATCH --time=5"),
    ("late-directive", "error", "\xa0\n#SBATCH --time=5"),
    ("indented-directive", "error", "  #SBATCH --time=5"),
    ("misspelt-directive", "error", "#SBTACH --time=5"),
    ("misspelt-directive", "error", "#sbatch --time=5"),
    ("misspelt-directive", "error", "SBATCH --time=5"),
    ("misspelt-directive", "warning", "# SBATCH --time=5"),
    ("misspelt-directive", "warning", "#batch --size 3"),
    ("unknown-option", "error", "#SBATCH --partiton=a"),
    ("unknown-option", "error", "#SBATCH --cpus_per_task=4"),
    ("unknown-option", "error", "#SBATCH --memory=4G"),
    ("unknown-option", "warning", "#SBATCH --container-image=a --time=5"),
    ("unknown-option", "warning", "#SBATCH --gpu_cmode shared"),
    ("other-scheduler", "warning", "#PBS -l walltime=1"),
    ("variable-in-directive", "error", "#SBATCH --account=$ACCOUNT"),
    ("variable-in-directive", "error", "#SBATCH --chdir=~/a"),
    ("bad-value", "error", "#SBATCH --time=2h"),
    ("bad-value", "error", "#SBATCH --mem=1.5G"),
    ("bad-value", "error", "#SBATCH --array=3-1"),
    ("missing-unit", "warning", "#SBATCH --mem=32"),
    ("missing-unit", "warning", "#SBATCH --time=24:00"),
    ("repeated-option", "warning", "#SBATCH -c 1 -c 2"),
    ("memory-conflict", "error", "#SBATCH --mem=1G\n#SBATCH --mem-per-cpu=1G"),
    ("gpu-conflict", "error", "#SBATCH --gres=gpu:1\n#SBATCH --gpus-per-node=1"),
    ("gpu-conflict", "error", "#SBATCH --gres=gpu:2\n#SBATCH --gpus=1"),
    ("gpu-conflict", "error", "#SBATCH -c 2 --gpus=1 --cpus-per-gpu=2"),
    ("two-slices", "error", f"{SLICE}:2"),
    ("site-limit", "error", "#SBATCH -c 1\n#SBATCH --time=8-0"),
    ("site-limit", "error", "#SBATCH --gres=gpu:v100:1"),
    ("site-limit", "error", "#SBATCH --gpus-per-node=h100:9"),
    ("site-limit", "error", "#SBATCH --array=0-1000"),
    ("site-limit", "error", "#SBATCH --gpus=h100:17 --nodes=1-2"),
    ("site-limit", "warning", "#SBATCH --qos=long --time=8-0"),
    ("shared-log", "error", "#SBATCH --array=0-2\n#SBATCH -o %x_%A_%%a.out"),
    ("shared-log", "error", "#SBATCH --array=1,11 -o %b.out"),
    ("shared-log", "warning", "#SBATCH --array=0-2 --open-mode=append -e all.err"),
    ("log-folder", "warning", "#SBATCH -o nowhere/%j.out"),
    ("shell-syntax", "warning", "fi"),
    ("own-folder", "warning", 'cd "$(dirname "$0")/.."'),
    ("own-folder", "warning", "source ${BASH_SOURCE[0]%/*}/env.sh"),
    ("bad-value", "error", "#SBATCH --signal=B:USR9@60"),
    ("no-nv", "warning", "#SBATCH --gres=gpu\nsrun singularity exec a.sif train"),
    ("rendering-on-slice", "error", f"{SLICE}:1\npython a.py \\\n  --render-backend gpu"),
    ("rendering-on-slice", "error", f"{SLICE}:1\nexport MUJOCO_GL=egl"),
    ("rendering-on-slice", "warning", f"{SLICE}:1\nif whole_gpu; then export MUJOCO_GL=egl; fi"),
    ("secret-argument", "warning", 'need() { [ -n "$1" ]; }\nneed "$HF_TOKEN"'),
    ("secret-argument", "warning", 'train $([ -n "$HF_TOKEN" ] && echo --push)'),
    ("secret-argument", "error", f"wandb login {KEY}"),
    ("secret-argument", "error", f"python a.py \\\n --api-key={KEY}"),
    ("secret-argument", "error", 'apptainer exec --env HF_TOKEN="$HF_TOKEN" a.sif b'),
    ("secret-argument", "error", f"git clone https://me:{KEY}@example.org/a"),
    ("secret-in-file", "warning", f"export WANDB_API_KEY='{KEY}'"),
    ("secret-in-file", "warning", f"# KEY_OF_MINE=hf_{KEY}"),
]
BROKEN = [(r, s, f"#!/bin/bash\n{text}\ntrain\n", text.count("\n") + 2) for r, s, text in BROKEN] + [
    ("no-shebang", "error", "\n#!/bin/bash\ntrain\n", 1),
    ("crlf", "error", "#!/bin/bash\n#SBATCH -t 5\r\ntrain\r\n", 2),
    ("bom", "error", "\ufeff#!/bin/bash\ntrain\n", 1),
    ("not-text", "error", "#!/bin/bash\ntr\0ain\n", 2),
    ("hidden-status", "warning", "#!/bin/bash\ntrain\necho done\n# the end\n", 3),
]
CORRECT = [
    "#SBATCH --array=0-2 -o %j.out -e /dev/null\n##SBATCH --mem=1\n#!SBATCH -x a\ntrain",
    "#SBATCH --array=5-14 -o %A_%b.out\ntrain",
    "# sbatch --array=0-2 this.sh\n#SBATCH --comment='costs $5'\ntrain",
    "#SBATCH --mail-type=BEGIN\n#SBATCH --mail-type=END\n#SBATCH --mem=0\ntrain",
    "sbatch <<E\n#!/bin/bash\n#SBATCH -t 5\nE",
    "set -euo pipefail\ntrain\necho done",
    "train || exit\necho done",
    "train\nstatus=$?\necho done\nexit $status",
    "train && echo done",
    'cd "${SLURM_SUBMIT_DIR:-$(dirname "$0")}" && train',
    """awk '{print "dirname " $0}' "$(dirname "$LIST")/a" | train""",
    "hostname\necho hello",
    '#SBATCH --gpus=1\nflags="--nv"\napptainer exec $flags a.sif train',
    "#SBATCH --gres=nvme:8\napptainer exec a.sif train",
    "#SBATCH --gpus=16\n#SBATCH --ntasks=16\nMUJOCO_GL=egl srun train",
    'export WANDB_API_KEY=$(cat ~/.key) TOKENIZERS_PARALLELISM=false\n[ -n "$HF_TOKEN" ] && train',
    'HF_TOKEN="$HF_TOKEN" train --initializer_token photograph --max-tokens 123456789',
    "train --api-key-file a/b/key.txt",
    "train --secret config/secret.json --api-key WANDB_API_KEY --mask_token '[MASK_TOKEN_00001]'",
    "psql --no-password experiments && train $HAS_HF_TOKEN",
    f"apptainer exec docker://python:3.11@sha256:{KEY} train",
    "#SBATCH --gpus=h100:16 --nodes=1-2\ntrain",
    "#SBATCH --clusters=other --gpus=v100:1\ntrain",
]


def findings(text, site="nibi"):
    return lint_script(
        LintTarget(parse_script(text.encode(), "x"), (CHECKOUT,), find_site(YamlNode(site, ""), CHECKOUT))
    )


@pytest.mark.parametrize(("rule", "severity", "text", "line"), BROKEN)
def test_a_broken_script_gets_one_finding(rule, severity, text, line):
    (finding,) = findings(text)
    assert (finding.rule, finding.severity, finding.line) == (rule, severity, line)
    assert KEY not in finding.message


@pytest.mark.parametrize("text", CORRECT)
def test_a_correct_script_gets_none(text):
    assert findings(f"#!/bin/bash\n{text}\n") == []


def test_every_rule_is_tested_and_documented():
    documented = re.findall(r"`([a-z-]+)`", (CHECKOUT / "docs/moving.md").read_text())
    assert {rule.name for rule in RULES} == {case[0] for case in BROKEN} & set(documented)


def test_a_quoted_directive_shows_no_secret():
    found = findings(f"#!/bin/bash\n#SBATCH WANDB_API_KEY={KEY}{KEY}\n#SBATCH --time=hf_{KEY}\ntrain\n")
    assert {finding.rule for finding in found} == {"bad-directive", "bad-value", "secret-in-file"}
    assert KEY[:12] not in str(found)


def test_a_sites_own_partitions(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "partitions: {short: {max_time: 1h, cpus: 8, mem: 16G}}\nmax_array: 10\n"
    )
    text = "\n#SBATCH ".join(["#!/bin/bash", "-p short", "-t 61", "-c 4", "--mem-per-cpu=5G", "-a 10\nx"])
    assert [(f.rule, f.line) for f in findings(text, str(tmp_path / "s.yaml"))] == [
        ("site-limit", n) for n in (3, 5, 6)
    ]


@pytest.mark.parametrize(
    ("asked", "fits"),
    [
        ("-N1-4 -n32", True),
        ("-N1-4 -n33", False),
        ("-n2 --ntasks-per-node=9", True),
        ("--ntasks-per-node=9", False),
    ],
)
def test_tasks_are_spread_as_far_as_the_script_allows(tmp_path, asked, fits):
    (tmp_path / "s.yaml").write_text("partitions: {short: {cpus: 8}}\n")
    assert (findings(f"#!/bin/bash\n#SBATCH {asked}\nx", str(tmp_path / "s.yaml")) == []) == fits


def test_our_own_scripts_are_clean(lab):
    job = {"command": "a | b", "secrets": ["WANDB_API_KEY"], "container": {"image": "a.sif"}}
    jobs = {
        "one": job | {"resources": {"gpu": "1g.10gb"}},
        "many": job | {"ray": True, "resources": {"nodes": 2}},
    }
    lab.write("hpcjobs.yaml", json.dumps({"site": "fir", "jobs": jobs}))
    for name in (*jobs, "eval-rollout"):
        lab("render", name, "--seeds", "0-2", "-o", f"{name}.sbatch")
    assert lab("lint", "--strict", *sorted(lab.folder.glob("*.sbatch"))).stdout == ""


def test_the_command(lab):
    lab.write("good.sh", "#!/bin/bash\n#SBATCH --site-own\ntouch ran\n")
    lab.write("bad.sh", "#!/bin/bash\ntouch ran\n#SBATCH -t 5\n")
    assert lab("lint", "good.sh").stdout.startswith("good.sh:2: warning: --site-own is not one of")
    lab("lint", "--strict", "good.sh", status=1)
    lab("lint", "bad.sh", "--ignore", "late-directive")
    (finding,) = json.loads(lab("lint", "--json", "bad.sh", status=1).stdout)["findings"]
    assert finding | {"message": ""} == {
        "file": "bad.sh",
        "line": 3,
        "severity": "error",
        "rule": "late-directive",
        "message": "",
    }
    done = lab("lint", "gone.sh", ".", "bad.sh", status=2)
    assert "gone.sh: cannot read it" in done.stderr
    assert "bad.sh:3" in done.stdout
    assert 'Did you mean "no-nv"' in lab.refuses("lint", "bad.sh", "--ignore", "nonv")
    assert not (lab.folder / "ran").exists()


def test_the_hook_runs_lint_on_scripts(lab):
    (hook,) = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())
    script = Path(__file__).with_name("eval_h16_rollout.sbatch")
    assert re.search(hook["files"], script.name)
    assert "[log-folder]" in lab(*hook["entry"].split()[1:], script).stdout
