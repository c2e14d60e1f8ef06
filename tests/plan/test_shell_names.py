"""The files and variables that shell text names."""

import random

import pytest

from hpcjobs.records.shell_names import named_files, named_variables, written_names


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ("python train.py --config=conf/a.yaml cfg:b.toml @args.txt", "train.py conf/a.yaml b.toml args.txt"),
        ('. "$DIR"/env.sh; ./sim > log.txt 2>> err.txt  # plot.py', "$DIR/env.sh ./sim"),
        ("x ${CONFIG:-base.yaml} conf/${HPCJOBS_SEED}.yaml model.pt", "base.yaml conf/${HPCJOBS_SEED}.yaml"),
        ("cd exp && bash go.sh", "go.sh exp/go.sh"),
    ],
)
def test_files(text, files):
    assert named_files(text) == files.split()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('LR=${LR:-0.1}\nOWN=1\necho "$LR $OWN ${TAG}"  # $NOTE', "LR TAG"),
        ('for i in 1; do echo $i; done; read -r line; echo "$line"', ""),
        ("x --temperature $TEMP --rank $RANK $LOCAL_RANK $TMPDIR", "RANK TEMP"),
        ("if test; then\n  N=1\nfi\necho $N", "N"),
        ("echo $HOME $SLURM_JOB_ID $SCRATCH $HF_TOKEN $1 $@ $RANDOM $CUDA_VISIBLE_DEVICES", ""),
    ],
)
def test_variables(text, names):
    assert named_variables(text) == names.split()


@pytest.mark.parametrize("seed", range(20))
def test_a_name_is_found_whatever_lines_stand_around_it(seed):
    rng = random.Random(seed)
    pieces = [*"$}\"'# ;=a/\\é(\n", "${", ".py", "cd ", ":-", "cp ", ">"]
    before, after = ("".join(rng.choices(pieces, k=300)) for _ in range(2))
    text = f"{before}\n:\npython run.py $WANTED | tee -a logs/log.txt\n{after}"
    assert "run.py" in named_files(text)
    assert "log.txt" in written_names(text)
    assert "WANTED" in named_variables(text)
