"""What a program is kept from seeing on a real Slurm, and who may read its logs."""

SHARDING = """
    import json, os, sys
    part, parts = (int(os.environ.get("SLURM_ARRAY_TASK_" + k, d)) for k, d in (("ID", 0), ("COUNT", 1)))
    wins = [1, 1, 0, 1, 0, 0, 1, 1, 0][part % parts :: parts]
    json.dump(sum(wins) / len(wins), open(os.environ["HPCJOBS_OUT"] + "/r.json", "w"))
"""


def test_an_evaluator_does_not_take_the_array_of_seeds_for_shards(lab):
    lab.configure("""
        account: def-lab_gpu
        jobs: {score: {command: "python3 p.py {{ seed }}", result: r.json, resources: {mem: 200M}}}
    """)
    lab.write("p.py", SHARDING)
    lab("submit", "score", "--seeds", "0-2", "--wait")
    assert list(lab.groups("--strict")[0]["seeds"].values()) == [5 / 9] * 3


def test_export_hides_variables_but_not_the_scripts_own_secret(lab):
    lab.configure("account: def-lab_gpu")
    lab.write(
        "t.sh",
        """
        #!/bin/bash
        #SBATCH --export=NONE --mem=200M
        export HF_TOKEN=madeup1111
        echo "${LR:-hidden} $HF_TOKEN" > seen
        """,
    )
    lab("submit", "t.sh", "--wait", env={"LR": "7"})
    assert (lab.folder / "seen").read_text() == "hidden madeup1111\n"


def test_the_logs_of_a_private_project_are_private_also_under_bare_sbatch(lab, cluster):
    lab.configure(
        "account: def-lab_gpu\njobs: {j: {command: 'touch own_{{ seed }}', resources: {mem: 200M}}}"
    )
    (lab.folder / "hpcjobs.yaml").chmod(0o600)
    lab("submit", "j", "--wait")
    lab("render", "j", "--seeds", "1", "-o", "j.sbatch")
    lab.run(["sbatch", "--wait", "j.sbatch"])
    assert [path.stat().st_mode & 0o777 for path in lab.folder.glob("outputs/hpc/logs/j_*")] == [0o600] * 4
    assert [path.stat().st_mode & 0o044 for path in lab.folder.glob("own_*")] == [0o044] * 2


def test_the_hosts_user_packages_stay_out_of_a_container(lab, image):
    jobs = "a: {command: python3 p.py}, b: {command: python3 p.py, env: {PYTHONNOUSERSITE: ''}}"
    lab.configure(f"""
        account: def-lab_gpu
        modules: [apptainer/1.4.5]
        container: {{image: {image.sandbox}}}
        jobs: {{{jobs}}}
    """)
    lab.write("p.py", "import stale_copy")
    lab.write("local/lib/python3.11/site-packages/stale_copy.py", "")
    for job, status in (("a", 1), ("b", 0)):
        lab("submit", job, "--wait", status=status, env={"PYTHONUSERBASE": str(lab.folder / "local")})
    assert "No module named 'stale_copy'" in lab("explain", "a").stdout


def test_runs_in_a_container_work_in_their_own_folders_and_can_be_removed(lab, contained):
    job = {"command": "python p.py {{ seed }} {{ lr }}", "params": {"lr": 1}, "resources": {"mem": "300M"}}
    contained(job | {"workdir": "out", "inputs": ["data"], "result": "runs/*/log.csv"})
    lab.write("data/base", "10")
    lab.write(
        "p.py",
        """
        import os, sys, time
        os.makedirs(f"runs/{int(time.time())}")
        score = int(open("data/base").read()) * int(sys.argv[2]) + int(sys.argv[1])
        open(f"runs/{os.listdir('runs')[0]}/log.csv", "w").write(f"step,reward\\n1,0\\n2,{score}\\n")
        """,
    )
    lab("submit", "a", "--seeds", "0-1", "lr=1,2", "--wait")
    assert [group["seeds"] for group in lab.groups("--strict")] == [{"0": 10, "1": 11}, {"0": 20, "1": 21}]
    lab("rm", "a", "lr=1", "--yes")
    assert [(run["params"]["lr"], run["state"]) for run in lab.runs()] == [(2, "done")] * 2
