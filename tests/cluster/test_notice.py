"""One notice when a submission has ended, with nobody logged in."""

import json


def test_one_mail_and_one_command_tell_the_counts(lab, cluster):
    lab.pipeline()
    command = 'echo "$HPCJOBS_DONE $HPCJOBS_FAILED $HPCJOBS_TOTAL" >> told # hook-key-123'
    lab.write("hpcjobs.local.yaml", json.dumps({"notify": {"mail": "me@lab.example", "command": command}}))
    lab.write("yaml.py", "raise SystemExit('a module of the project')")
    lab.flag("fail_fit_1")
    hold = lab.flag("hold_fit_2")
    lab.run(["hpcjobs", "submit", "score", "--seeds", "0-2"])
    assert "will tell" not in lab.run(["hpcjobs", "submit", "fit", "--seeds", "2"]).stderr
    lab.until(lambda: lab.starts("score", 0))
    assert not (lab.folder / "told").exists()
    hold.unlink()
    cluster.wait_idle()
    assert (lab.folder / "told").read_text() == "4 1 6\n"
    mail = cluster.logs / "mail"
    lab.until(lambda: mail.exists() and "me@lab.example" in mail.read_text())
    (line,) = [line for line in mail.read_text().splitlines() if "me@lab.example" in line]
    assert "Name=fit and score: 4 done, 1 failed, 1 skipped Ended" in line
    lab.run(["grep", "-r", "hook-key", "outputs"], status=1)


def test_a_refused_notice_leaves_the_runs_queued(lab, cluster):
    lab.pipeline("notify: {mail: me@lab.example, resources: {partition: nowhere}}")
    assert "Change `notify.resources`" in lab("submit", "fit", "--wait").stderr
    assert lab.one("fit")["state"] == "done"
