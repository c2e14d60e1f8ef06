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
