"""Reports of real local runs, read in a real browser."""

import json
import shutil

import pytest
from lab import Lab

import hpcjobs
from hpcjobs.results.report import sections

pytestmark = pytest.mark.slow

JOBS = """
jobs:
  train:
    command: bash train.sh {{ out }} {{ h }} {{ seed }} {{ note }}
    params: {h: 16, note: plain}
    resources: {mem: 100M}
  score:
    needs: train
    command: bash score.sh {{ out }} {{ train.h }} {{ seed }} {{ train.note }}
    result: result.json
    metric: _held_out.pass1
    resources: {mem: 100M}
"""
TRAIN = r"""
for step in 1 2 3; do echo "{\"step\": ${step}000, \"loss\": $((900 / step ** 4 + $2 + $3))}"; done >"$1/metrics.jsonl"
if [[ $2/$3 == 4/1 ]]; then echo "torch.OutOfMemoryError: CUDA out of memory. $4" >&2; exit 1; fi
"""  # noqa: E501
SCORE = r"""
rate="{\"pass1\": 0.$((50 + $2 + 10 * $3)), \"episodes\": 100}"
other=Pick; [[ $4 == plain ]] || other=$4
echo "{\"_held_out\": $rate, \"Push\": $rate, \"${other//\\/\\\\}\": {\"pass1\": 0.25}}" >"$1/result.json"
"""
HOSTILE = ["<script>ran=1</script>", "'><img src=x onerror=ran=1>", r"$\nope{$ $x^2$", "_=cmd()|50% 机"]


def make_project(folder):
    lab = Lab(folder)
    lab.configure(JOBS)
    lab.write("train.sh", TRAIN)
    lab.write("score.sh", SCORE)
    return lab


def submit(lab, seeds, **params):
    given = {f"train.{name}": value for name, value in params.items()}
    hpcjobs.Project(lab.folder / "hpcjobs.yaml").submit("score", seeds, given)


def report(lab, job="score", seeds=None, params=None, **options):
    project = hpcjobs.Project(lab.folder / "hpcjobs.yaml")
    return project.report(job, seeds, params, output=lab.folder / "report.html", **options)[0]


def record(lab, job, h, seed, name):
    out = hpcjobs.Project(lab.folder / "hpcjobs.yaml").status(job, seed, {"h": h})[0].dir
    return lab.folder / "outputs/hpc/records" / job / out.parent.name / out.name / name, out


def change(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    lab = make_project(tmp_path_factory.mktemp("study"))
    for h in (16, 1, 4):
        submit(lab, "0-1", h=h)
    return lab


@pytest.fixture
def sweep(original, tmp_path):
    """h = 16, 1 and 4 by two seeds. Training fails for seed 1 of h=4."""
    shutil.copytree(original.folder, tmp_path / "study")
    return Lab(tmp_path / "study")


def assert_self_contained(browser):
    asked = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert [url.rpartition("/")[2] for url in asked if not url.startswith("data:")] == ["report.html"]
    # What the page's policy blocks is not requested, but is logged.
    assert browser.seen("Log.entryAdded") == []
    assert all(browser.each("img", "e.naturalWidth"))


def test_a_sweep_is_ordered_and_every_seed_is_accounted_for(sweep, browser):
    sweep("report", "score", "-o", "pages/report.html", "--plots", "figures")
    browser.open(sweep.folder / "pages/report.html")
    assert_self_contained(browser)
    assert browser.rows("results") == [
        ["1", "2 of 2", "0.560", "0.071", "[0.000, 1.000]", "0: 0.510 (51/100) 1: 0.610 (61/100)"],
        ["4", "1 of 2", "0.540", "-", "-", "0: 0.540 (54/100)"],
        ["16", "2 of 2", "0.710", "0.071", "[0.075, 1.000]", "0: 0.660 (66/100) 1: 0.760 (76/100)"],
    ]
    assert "train.h=4 seed 1: skipped" in browser.text("#results li")
    assert browser.rows("tasks")[1] == ["4", "0.540 1 of 2", "0.250 1 of 2"]
    assert browser.lettering("score")[:7] == ["1", "n=2/2", "4", "n=1/2", "16", "n=2/2", "train.h"]
    assert {"loss", "100", "h=16 (n=2/2)"} <= set(browser.lettering("train-curves"))
    assert "train h=4 seed 1: the run is failed" in browser.text("#curves li")
    assert "Fix:" in browser.text("#failures .failed")
    assert "CUDA out of memory" in browser.text("#failures pre")
    made = json.loads(record(sweep, "score", 1, 0, "attempt_1/provenance.json")[0].read_text())
    assert made["code"] in browser.text("#provenance")

    for name in ("score", "score-tasks", "train-curves"):
        assert (sweep.folder / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        pdf = (sweep.folder / f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_hostile_parameters_tasks_and_log_lines_stay_text(lab, browser):
    lab = make_project(lab.folder)
    lab.write("matplotlibrc", "text.usetex: True")
    for note in HOSTILE:
        submit(lab, 0, note=note)
    submit(lab, 1, h=4, note=HOSTILE[0])
    lab("report", "--plots", "figures")
    browser.open(lab.folder / "report.html")
    assert_self_contained(browser)
    assert browser.evaluate("[typeof ran, document.scripts.length]") == ["undefined", 0]
    assert browser.each("[onerror]", "e.outerHTML") == []
    assert {row[1] for row in browser.rows("results")} == set(HOSTILE)
    # The last starts with an underscore, so it is no task.
    assert set(HOSTILE[:-1]) <= set(browser.each("#tasks th", "e.textContent"))
    assert HOSTILE[0] in browser.text("#failures pre")
    for plot in ("score", "score-tasks", "train-curves"):
        drawn = "".join(browser.lettering(plot)).replace(" ", "")
        assert all(note.replace("机", r"\u673a").replace(" ", "") in drawn for note in HOSTILE), drawn


def test_one_group_with_one_seed(sweep, browser):
    browser.open(report(sweep, seeds=0, params={"train.h": 1}))
    assert browser.rows("results") == [["score", "1 of 1", "0.510", "-", "-", "0: 0.510 (51/100)"]]
    assert {"Push", "Pick"} <= set(browser.lettering("score-tasks"))
    assert "No run is failed" in browser.text("#failures")


def test_with_no_finished_seed_the_page_says_why(sweep, browser):
    browser.open(report(sweep, seeds=1, params={"train.h": 4}))
    assert browser.rows("results") == [["score", "0 of 1", "-", "-", "-", ""]]
    assert browser.each("#results img", "e.alt") == []
    # The command must name the group, though it is the only one on this page.
    assert "hpcjobs retry train --seeds 1 h=4" in browser.text("#failures .failed")


def test_fifty_groups(lab, browser):
    lab.configure("""
        jobs:
          fit:
            command: |
              echo '{"loss": '{{ h }}'}' | tee {{ out }}/metrics.jsonl > {{ out }}/result.json
            params: {h: 0}
            result: result.json
            resources: {mem: 100M}
    """)
    hpcjobs.Project(lab.folder / "hpcjobs.yaml").submit("fit", 0)
    # One real run, copied: fifty would take longer than all the other tests together.
    for h in range(1, 50):
        for tree in ("runs", "records"):
            (first,) = (path.parent for path in lab.folder.glob(f"outputs/hpc/{tree}/fit/[!z]*/seed_0"))
            copy = shutil.copytree(first, first.with_name(f"z{h}"))
        change(copy / "group.json", group=copy.name, params={"h": h})
        change(copy / "seed_0/attempt_1/result.json", loss=h)
    browser.open(report(lab, "fit"))
    assert [(row[0], float(row[2])) for row in browser.rows("results")] == [(str(h), h) for h in range(50)]
    assert "h=49 (n=1/1)" in browser.lettering("fit-curves-7")


def test_damaged_files_are_named_and_the_rest_is_reported(sweep, browser):
    record(sweep, "score", 1, 0, "attempt_1/result.json")[0].write_text('{"_held')
    record(sweep, "score", 16, 0, "attempt_1/provenance.json")[0].write_bytes(b"\xff")
    record(sweep, "score", 16, 1, "attempt_1/start.json")[0].write_text("[]")
    start, out = record(sweep, "train", 4, 1, "attempt_1/start.json")
    change(start, asked={"mem_mb": "much", "cpus": [2]})
    (out / "metrics.jsonl").write_text('{"step": 1, "loss": NaN, "\\ud800": 1}\n{"step": 2, "lo')
    browser.open(report(sweep, plots=sweep.folder / "figures"))
    assert [row[1] for row in browser.rows("results")] == ["1 of 2", "1 of 2", "2 of 2"]
    assert "result.json" in browser.text("#results li")
    assert "unreadable lines left out: 1" in browser.text("#curves li")
    assert "Fix:" in browser.text("#failures .failed")
    assert "start or end: 1." in browser.text("#compute")
    assert "missing or damaged seed 0" in browser.text("#provenance")


def test_compute_counts_every_attempt_of_a_job_with_no_result(sweep, browser):
    hpcjobs.Project(sweep.folder / "hpcjobs.yaml").retry("train")
    for seed, attempt, hours in [(0, 1, 1), (1, 1, 2), (1, 2, 0.5)]:
        folder, _ = record(sweep, "train", 4, seed, f"attempt_{attempt}")
        change(folder / "start.json", time=1e9, asked={"seconds": 9000, "mem_mb": 2048, "cpus": 4, "gpus": 2})
        change(folder / "end.json", time=1e9 + hours * 3600, peak_mb=300 * attempt)
    browser.open(report(sweep, "train", params={"h": 4}))
    assert browser.rows("compute") == [
        ["train", "2", "3", "03:30:00", "02:30:00", "14.0", "7.0", "02:00:00 / 02:30:00", "600M / 2G"]
    ]


@pytest.mark.parametrize(("shape", "hours"), [({"nodes": 8}, (32, 16)), ({"at_once": 4}, (4, 0.5))])
def test_compute_counts_every_node_and_a_shared_gpu_once(sweep, browser, shape, hours):
    folder, _ = record(sweep, "train", 4, 0, "attempt_1")
    change(folder / "start.json", time=1e9, asked={"cpus": 4, "gpus": 2} | shape)
    change(folder / "end.json", time=1e9 + 3600)
    browser.open(report(sweep, "train", 0, {"h": 4}))
    assert tuple(map(float, browser.rows("compute")[0][5:7])) == hours


def test_the_decisions_of_gates_are_shown(lab, browser):
    lab.configure("""
        jobs:
          check:
            command: |
              echo '{"pass1": 0.8440{{ seed }}}' > {{ out }}/r.json
            result: r.json
            metric: pass1
          stops:
            command: "true"
            gate: {job: check, at_most: 0.844}
          picks:
            command: cp {{ check.out }}/r.json {{ out }}/r.json; echo {{ gate.start }}
            result: r.json
            gate: {job: check, at_most: 0.844, then: {start: <b>new}, else: {start: old}}
          gathers:
            seeded: false
            needs: picks
            command: echo 1 > {{ out }}/r.json
            result: r.json
    """)
    for job in ("stops", "gathers"):
        lab("submit", job, "--seeds", "0-1")
    browser.open(report(lab, None))
    assert sorted([*row[:4], row[4].split(" pass1")[0], row[5]] for row in browser.rows("gates")) == [
        [
            "picks made_with=the gate fell back seed 1",
            "check: pass1",
            "0.84401",
            "0.844",
            "fell back",
            "start=old",
        ],
        [
            "picks made_with=the gate passed seed 0",
            "check: pass1",
            "0.844",
            "0.844",
            "passed",
            "start=<b>new",
        ],
        ["stops seed 0", "check: pass1", "0.844", "0.844", "passed", ""],
        ["stops seed 1 skipped", "check: pass1", "0.84401", "0.844", "closed", ""],
    ]
    warnings = browser.text("#results")
    assert "picks made_with=the gate passed is one of 2 rows, as the seeds differ in the gate" in warnings
    assert "gathers seeds that differ in the gate in picks" in warnings


def test_files_made_elsewhere_on_several_metrics(lab, browser):
    for method, success in (("bc", 0.4), ("rl", 0.6)):
        for seed in range(2):
            lab.write(f"runs/{method}/{seed}/r.csv", f"success;return\n{success + seed / 10};{seed},5\n")
            lab.write(f"runs/{method}/{seed}/metrics.jsonl", '{"step": 1, "loss": 2}')
    (lab.folder / "runs/rl/1/r.csv").unlink()
    metrics = ["--metric", "success", "--metric", "return"]
    lab("report", "--from", "runs/{method}/{seed}/r.csv", *metrics, "--plots", "figures")
    browser.open(lab.folder / "report.html")
    assert_self_contained(browser)
    assert [row[:3] for row in browser.rows("results")] == [
        ["bc", "2 of 2", "0.450"],
        ["rl", "1 of 2", "0.600"],
        ["bc", "2 of 2", "1.000"],
        ["rl", "1 of 2", "0.500"],
    ]
    assert "runs/rl/1/r.csv: No such file" in browser.text("#results li")
    assert browser.each("section", "e.id") == ["results", "curves", "provenance"]
    assert browser.each("nav a", "e.hash") == ["#results", "#curves", "#provenance"]
    plots = {path.stem for path in lab.folder.glob("figures/*.pdf")}
    assert plots == {"results", "results-metric2", "results-curves"}


@pytest.mark.robot
def test_videos_play_and_share_the_budget(sweep, browser, monkeypatch):
    imageio, numpy = pytest.importorskip("imageio.v3"), pytest.importorskip("numpy")
    frames = numpy.random.default_rng(0).integers(256, size=(6, 64, 64, 3), dtype="uint8")
    imageio.imwrite(sweep.folder / "film.mp4", frames, plugin="FFMPEG", fps=20)  # As eval-rollout does.
    film = (sweep.folder / "film.mp4").read_bytes()
    for h in (1, 16):
        folder = record(sweep, "score", h, 0, "")[1] / "videos"
        folder.mkdir()
        for name, data in {"a_cut": film[:-200], "b": film, "c": film}.items():
            (folder / f"{name}.mp4").write_bytes(data)
    monkeypatch.setattr(sections, "MAX_VIDEO_BYTES", 2 * len(film) + 1)
    browser.open(report(sweep))
    played = "(e.loop = false, await e.play(), await new Promise(r => e.onended = r), e.videoWidth)"
    assert browser.each("video", played) == [64, 64]
    assert browser.each("#videos b", "e.textContent") == ["score train.h=1 seed 0", "score train.h=16 seed 0"]
    assert "2 of 6 shown" in browser.text("#videos")
    assert browser.text("#videos li").count("a_cut.mp4") == 2
    assert_self_contained(browser)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["score", "train.h=7"], "no run matches"),
        (["score", "--metric", "pass1"], "_held_out.pass1"),
        (["-o", "hpcjobs.yaml"], "does not end in .html"),
        (["--plots", "train.sh"], "train.sh: it is a file"),
    ],
)
def test_bad_input_gets_one_message_and_no_page(sweep, words, message):
    assert message in sweep.refuses("report", *words)
    assert not (sweep.folder / "report.html").exists()
