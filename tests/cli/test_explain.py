def explained(lab, program, status=1):
    lab.configure("jobs: {a: {command: python3 a.py}}")
    lab.write("a.py", program)
    lab("submit", "a", status=status)
    return lab("explain").stdout


def test_a_known_failure_gets_its_cause_its_line_and_a_fix(lab):
    text = explained(lab, "import no_such_module")
    assert f"a seed 0: failed ({lab.one('a')['cause']})" in text
    assert lab.one("a")["cause"] != "error"
    assert "The log shows it:\n      ModuleNotFoundError: No module named 'no_such_module'" in text
    assert "hpcjobs retry a --seeds 0" in text


def test_an_unknown_failure_shows_the_traceback_and_no_guess(lab):
    text = explained(
        lab, "import warnings; warnings.warn('CUDA out of memory, trying a smaller batch')\n1 / 0"
    )
    assert lab.one("a")["cause"] == "error"
    assert "Traceback (most recent call last)" in text
    assert "ZeroDivisionError" in text


def test_a_finished_run_gets_its_peak_memory_and_what_to_ask(lab):
    text = explained(lab, "block = b'x' * (600 << 20)", status=0)
    assert 600 <= int(text.partition("Used: ")[2].partition("M")[0]) < 700
    assert "ask for about: mem 1G, time 00:10:00" in text


def test_seeds_that_fail_alike_are_told_once(lab):
    lab.configure("jobs: {a: {command: 'python3 a.py {{ seed }}'}}")
    lab.write(
        "a.py",
        "import sys\n"
        "size = ['2.00 GiB', '512 MiB', '', '', ''][seed := int(sys.argv[1])]\n"
        "if size: raise RuntimeError(f'CUDA out of memory. Tried to allocate {size}')\n"
        "print('run', 'abcde'[seed], file=sys.stderr)\n"
        "{}['lr' if seed < 4 else 'gamma']\n",
    )
    lab("submit", "a", "--seeds", "0-4", status=1)
    text = lab("explain").stdout
    assert [line for line in text.splitlines() if line.startswith("a seed")] == [
        "a seeds 0-1: failed (gpu-out-of-memory), shown for seed 0",
        "a seeds 2-3: failed (error), shown for seed 2",
        "a seed 4: failed (error)",
    ]
    assert "hpcjobs retry a --seeds 0-1 --gpu NAME" in text


def test_a_job_without_a_container_gets_a_fix_without_one(lab):
    text = explained(lab, "import ctypes; ctypes.CDLL('libnosuch.so')")
    assert "Fix: Add the module that has it to `modules`" in text


def test_a_command_that_the_script_survived_is_not_blamed(lab):
    lab.configure("jobs: {}")
    lab.write("a.sh", "#!/bin/bash\n#SBATCH --time=5\nlogin_only_helper\npython3 -c '1 / 0' &> /dev/null\n")
    lab("submit", "a.sh", status=1)
    assert "a_sh seed 0: failed (error)" in lab("explain").stdout


def test_a_program_that_wants_a_new_folder_is_given_one_that_works(lab):
    lab.configure("jobs: {a: {command: 'python3 a.py {{ out }}'}}")
    lab.write("a.py", "import os, sys; os.makedirs(sys.argv[1])")
    lab("submit", "a", status=1)
    assert "Fix: Give it a folder inside, such as {{ out }}/train." in lab("explain").stdout
    lab.configure("jobs: {a: {command: 'python3 a.py {{ out }}/train'}}")
    lab("submit", "a", "--seeds", "0")
