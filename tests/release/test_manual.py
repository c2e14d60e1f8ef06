"""The names that the release's manual and --help show still work. There may be more of them."""

import importlib
import inspect
import json
import operator
import re
import sys

import pytest
from release.stored import load, schema_keys, unpack

import hpcjobs

SURFACE = load("surface")


def missing(names, text):
    return set(names) - set(re.findall(r"[\w-]+", text))


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_has_its_options(lab, command):
    options = lab(*command.split(), "--help").stdout
    # Only names and choices count, and not an option that the help of another one mentions.
    columns = re.findall(r"(?m)^(?:Usage: (?:.+\n)+|  -\S*(?: \S+)*)", options)
    assert not missing(SURFACE["commands"][command], " ".join(columns))


@pytest.mark.parametrize("program", SURFACE["programs"])
def test_a_robot_program_has_its_flags(lab, program):
    text = lab.run([sys.executable, "-m", f"hpcjobs.robot.{program}", "--help"]).stdout
    assert not set(SURFACE["programs"][program]) - set(re.findall(r"(?m)^  (--[\w-]+)", text))


@pytest.mark.parametrize("job", SURFACE["job_parameters"])
def test_a_built_in_job_passes_on_its_parameters(lab, job):
    lab.configure("")
    for request in SURFACE["job_parameters"][job]:
        flags = ["--" + word.split("=")[0].replace("_", "-") for word in request.split()]
        assert not missing(flags, lab("render", job, *request.split()).stdout), request


@pytest.mark.parametrize("kind", SURFACE["config_keys"])
def test_a_file_has_its_keys(lab, kind):
    assert not set(SURFACE["config_keys"][kind]) - set(schema_keys(json.loads(lab("schema", kind).stdout)))


@pytest.mark.parametrize("site", SURFACE["sites"])
def test_a_site_is_known(lab, site):
    lab.configure("account: def-lab\njobs: {fit: {command: python fit.py}}")
    assert "#SBATCH --account=def-lab" in lab("render", "fit", "--site", site).stdout


@pytest.mark.parametrize("sweep", SURFACE["sweeps"])
def test_a_sweep_is_known(lab, sweep):
    lab.configure("")
    assert "#SBATCH --array=0-8" in lab("render", "--sweep", sweep).stdout


def test_lint_knows_its_rules_and_gives_its_fields(lab):
    lab.configure("")
    lab.write("bad.sbatch", "echo no shebang\n")
    (finding,) = json.loads(lab("lint", "--json", "bad.sbatch", status=1).stdout)["findings"]
    assert finding.keys() >= set(SURFACE["lint_keys"])
    # An unknown rule is refused.
    lab("lint", "bad.sbatch", *(f"--ignore={rule}" for rule in SURFACE["lint_rules"]))


def test_a_template_has_its_blocks_and_values(lab):
    resources = [f"resources.{name}" for name in ("gpu", "cpus", "mem", "time", "partition", "nodes")]
    names = ["job", "account", "params.word | quote", *resources, "modules[0]"]
    values = " ".join("{{ " + name + " }}" for name in names)
    block = "{% block NAME %}\n{{ super() }}# NAME-block " + values + "\n{% endblock %}"
    blocks = [block.replace("NAME", name) for name in SURFACE["template_blocks"]]
    lab.write("lab.j2", "\n".join(['{% extends "job.sbatch.j2" %}', *blocks]))
    lab.configure("""
        account: def-lab
        jobs:
          fit:
            command: python fit.py
            template: lab.j2
            params: {word: two words}
            modules: [gcc]
            resources: {gpu: h100, cpus: 3, mem: 5G, time: 2h, partition: short}
    """)
    script = lab("render", "fit", "--site", "slurm").stdout
    for name in SURFACE["template_blocks"]:
        assert f"# {name}-block fit def-lab 'two words' h100:1 3 5G 02:00:00 short 1 gcc\n" in script


def test_a_script_reads_its_variables_and_a_program_gets_its_own(lab):
    lab.configure("""
        jobs:
          fit: {command: "env > {{ out }}/env; echo {{ python }} > {{ out }}/python", torchrun: true}
    """)
    lab("render", "fit", "-o", "fit.sbatch")
    lab.env = {"HPCJOBS_ROOT": str(lab.folder / "root"), "HPCJOBS_RECORDS": str(lab.folder / "kept")}
    own = {"PROJECT_DIR": str(lab.folder), "HPCJOBS_PYTHON": sys.executable}
    lab.run(["env", "-C", "/", "bash", lab.folder / "fit.sbatch"], env=own)
    out = lab.out("fit")
    assert out.is_relative_to(lab.folder / "root") and any(lab.folder.glob("kept/fit/*"))
    assert (out / "python").read_text().strip() == sys.executable
    assert not missing(SURFACE["variables_given"], (out / "env").read_text())


def test_a_script_lets_variables_replace_its_paths(lab):
    container = dict.fromkeys(("image", "python", "render_libs", "native_libs", "ca_bundle"), "mine")
    scripts = ""
    for keys in ({"container": {**container, "render": "software"}}, {"venv": "mine"}, {"conda": "mine"}):
        lab.write("hpcjobs.yaml", json.dumps({"site": "local", **keys, "jobs": {"fit": {"command": "true"}}}))
        scripts += lab("render", "fit").stdout
    # The test above runs a script with HPCJOBS_RECORDS, which only the supervisor needs.
    for name in set(SURFACE["variables_read"]) - {"HPCJOBS_RECORDS"}:
        assert f"${{{name}:-" in scripts


@pytest.mark.parametrize("name", SURFACE["python"])
def test_a_python_name_takes_the_same_calls(name):
    module, path = name.split(":")
    module = importlib.import_module(module)
    assert path.split(".")[0] in module.__all__
    function, words = operator.attrgetter(path)(module), SURFACE["python"][name]
    assert callable(function)
    if words:
        signature = inspect.signature(function)
        names = [word.rstrip("=") for word in words if word != "*"]
        by_position = names[: words.index("*")] if "*" in words else names
        assert list(signature.bind_partial(*by_position).arguments) == by_position
        assert set(names) <= set(signature.parameters)
        signature.bind(**{word: None for word in words if word in names})


def test_tables_have_their_columns(lab):
    unpack("plain", lab.folder)
    columns = {"job", "fit.lr", "metric", "n", "expected", "seed_0", "missing"}
    columns |= {"mean", "std", "ci_low", "ci_high"}
    header = lab("collect", "score", "--format", "csv").stdout.splitlines()[0]
    assert set(header.split(",")) >= {*columns, "why_missing"}

    project = hpcjobs.Project(lab.folder / "hpcjobs.yaml")
    assert set(project.collect("score").columns) >= columns
    sides = {side + name for side in ("", "against_") for name in ("job", "params", "n", "expected", "mean")}
    figures = {"metric", "baseline", "difference", "ci_low", "ci_high", "p", "p_adjusted", "verdict"}
    figures |= {"paired_starts", "mcnemar_p", "seeds_needed"}
    assert set(project.compare("score", against={"lr": 0.25}).columns) >= sides | figures


def test_python_submits_asks_and_refuses(lab):
    unpack("plain", lab.folder)
    project = hpcjobs.Project(lab.folder / "hpcjobs.yaml")
    submitted = project.submit("score", "0", {"fit.lr": 0.5}, resources={"time": "3h"})
    assert [(run.job, run.state) for run in submitted.runs] == [("score", "done")]
    assert submitted.jobs == []
    assert [run.state for run in project.status("score", "2")] == ["skipped"]
    with pytest.raises(hpcjobs.InputError) as refusal:
        project.submit("no-such-job")
    assert isinstance(refusal.value, hpcjobs.Error)
