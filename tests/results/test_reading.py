"""Results as people really write them: the right value, or a message with the file and the cause."""

import csv
import io
import json
import math
import os
import random

import pytest

from hpcjobs.records.values import to_number


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


LOG = lines({"step": 100, "success": 0.1}, {"step": 200, "success": 0.62}, {"step": 250, "loss": 1})
READABLE = {
    "bom.json": b'\xef\xbb\xbf{"success": 0.62}\r\n',
    "utf16.json": '{"success": 0.62}'.encode("utf-16"),
    "utf16_big_endian.csv": "\ufefftask,success\nCafé,0.62\n".encode("utf-16-be"),
    "utf32.json": '{"success": 0.62}'.encode("utf-32"),
    "percent.json": '{"success": "62%"}',
    "text.json": '{"success": " 0,62 ", "loss": NaN, "best": -Infinity}',
    "booleans.json": {"success": [True] * 31 + [False] * 19},
    "episodes.json": [{"success": n < 31} for n in range(50)],
    "log.jsonl": LOG,
    "log.txt": LOG,
    "sparse.jsonl": lines(*({"step": n, "success": v} for n, v in enumerate([None, 0.1, None, 0.62, None]))),
    "tested.csv": "step,success,test\n1,0.1,\n2,0.62,\n3,,1\n",
    "newest_first.csv": "step,success\n200,0.62\n100,0.1\n",
    "lengths.jsonl": lines(*({"episode": n, "step": n * 7 % 11, "success": n < 31} for n in range(50))),
    "checkpoints.jsonl": lines(
        *({"step": s, "episode": n, "success": n < won} for s, won in [(1, 5), (2, 31)] for n in range(50))
    ),
    "task_after_task.csv": "task,step,success\nA,1,0\nA,2,0.6\nB,1,0.1\nB,2,0.64\n",
    "semicolons.csv": "loss;success\r\n1,5;0,62\r\n",
    "one_column.csv": "success\n0,62\n",
    "excel.csv": 'sep=;\nRésultats;;\n;;\nTask;SUCCESS;\nA;"60 %";\nB;64 %;\n'.encode("cp1252"),
    "pandas.csv": ",success\n" + "".join(f"{n},{n < 31}\n" for n in range(50)),
    "named_index.csv": ",success\nPick,0.62\n",
    "tabs.tsv": "note\tsuccess\na, b\t6.2E-01\n",
    "words.csv": "success\n" + "TRUE\n" * 31 + "False\n" * 19,
    "wide.csv": "success\n\uff10.\uff16\uff12\n",
    "summed.csv": "task,success\nA,0.6\nB,0.64\nTotal,1.24\n",
    "doubled.csv": "step,success\n1,0.1\n2,0.62\n2,0.62\n",
    "mean_row.csv": "task,success\nA,0.6\nB,0.64\nmean,0.62\n",
    "rounded_mean.csv": "task,success\nA,0.6\nB,0.61\nC,0.65\nAverage,0.6\n",
    "weighted_mean.csv": "task,n,success\nA,10,0.5\nB,30,0.74\noverall,40,0.68\n",
    "more_totals.csv": "task,success\nA,0.92\nB,0.62\nC,0.32\nAvg. (3 tasks),0.62\nStd Dev,0.30\n",
    "sections.csv": "task,success\nA,0.9\nB,0.8\nC,0.7\nnear_avg,0.8\nD,0.3\nE,0.4\nfar_avg,0.35\n",
    "tasks_like_totals.csv": "task,success\nsort,0.9\nreverse,0.9\nsum,0.34\nmedian,0.34\n",
    "layers.tsv": "hidden\tloss\tsuccess\n64,64\t1.234\t0.62\n",
    "appended.csv": "step,success\n1,0.1\nstep,success\n2,0.62\n",
}
UNREADABLE = {
    "nan.json": ('{"success": NaN}', "is NaN, not a finite number"),
    "infinity.json": ('{"success": Infinity}', "is Infinity, not a finite number"),
    "null.json": ('{"success": null}', "is null or empty"),
    "word.json": ('{"success": "n/a"}', '"n/a", not a finite number'),
    "either.json": ('{"success": "1,234"}', "could be 1.234 or 1234"),
    "cut.json": ('{"success": 0.6', "not valid JSON"),
    "deep.json": ("[" * 100_000, "not valid JSON"),
    "empty.json": ("\n", "is empty"),
    "nothing.json": (b"", "is empty"),
    "diverged.jsonl": (LOG + '{"step": 300, "success": NaN}\n', "in row 4 is NaN"),
    "nan_as_null.jsonl": (LOG + '{"step": 300, "success": null}\n', "in row 4 is null"),
    "broken.jsonl": ('{"success": 1}\n{"succ\n{"success": 0}\n', "line 2"),
    "whole_but_wrong.jsonl": ('{"success": 1}\n{"success": 0,}\n', "line 2"),
    "curve_or_episodes.json": ('{"success": [0.1, 0.62]}', "success:mean if they are episodes"),
    "lengths_or_steps.csv": ("episode,step,success\n0,50,0\n1,50,0\n2,23,1\n", "success:last for a log"),
    "resumed.csv": ("step,success\n1,0\n2,0\n3,1\n2,1\n", "success:last for a log"),
    "two_groups.csv": ("k,episode,success\n1,0,1\n1,1,1\n2,0,0\n2,1,0\n", "add --group-by k"),
    "two_logs.csv": ("step,loss,arm,success\n1,9,a,0.1\n1,8,b,0.2\n2,7,a,0.3\n2,6,b,0.4\n", "--group-by arm"),
    "nameless.csv": ("task,success\nA,0.5\nB,0.7\n,0.1\n", "in row 3 has no task"),
    "units.csv": ("step,success\n-,%\n1,5\n", 'in row 1 has the step "-"'),
    "gap.csv": ("episode,success\n0,1\n1,\n2,1\n", "in row 2 is null or empty"),
    "unquoted.csv": ("step,success\n1,0.5\n2,0.5\n3,0,62\n", ":4 has 3 cells"),
    "headless.csv": ("1,0.5\n2,0.6\n", "numbers where the header should be"),
    "twice.csv": ("success,success\n1,0\n", '2 columns named "success"'),
    "workbook.xlsx": (b"PK\3\4\0\0\1", "is not text"),
}


@pytest.mark.parametrize("name", READABLE)
def test_the_right_value(desk, name):
    desk.write(name, READABLE[name])
    (group,) = desk.groups("--strict", pattern=name)
    assert group["mean"] == pytest.approx(0.62)


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_message_with_the_file_and_the_cause(desk, name):
    content, cause = UNREADABLE[name]
    desk.write(name, content)
    message = desk.refuses("collect", "--metric", "success", pattern=name)
    assert name in message and cause in message


@pytest.mark.parametrize(
    ("name", "text"),
    [("r.jsonl", LOG + '{"step": 300, "succ'), ("r.csv", "step,success\n1,0\n2,0\n3,0.62\n4")],
)
def test_a_cut_off_last_line_is_left_out_with_a_warning(desk, name, text):
    desk.write(name, text)
    (group,) = desk.groups(pattern=name)
    assert group["mean"] == 0.62
    assert f"{name}:{text.count(chr(10)) + 1} is cut off" in desk("collect", pattern=name).stderr
    desk("collect", "--strict", pattern=name, status=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters_in_each_encoding(desk, encoding):
    desk.write("r.csv", "task;success\nCafé €;0,5\nÜbung;0,7\n".encode(encoding))
    assert list(desk.groups(pattern="r.csv")[0]["tasks"]) == ["Café €", "Übung"]


def test_the_metric_may_say_how_a_list_is_read(desk):
    desk.write("r.json", {"eval": {"return": [1, 2, 6]}})
    groups = desk.groups("--metric", "eval.return:mean", "--metric", "eval.return:last", pattern="r.json")
    assert [group["mean"] for group in groups] == [3, 6]


def test_the_last_of_a_resumed_log_is_that_of_every_task_and_episode(desk):
    steps = [(1, 0, 0), (2, 0, 0), (3, 0, 0), (2, 0, 0), (3, 1, 0)]
    for column in ("task", "episode"):
        desk.write(
            "r.json", [{"step": s, column: n, "success": v} for s, *each in steps for n, v in enumerate(each)]
        )
        assert desk.groups("--metric", "success:last", pattern="r.json")[0]["mean"] == 0.5


def test_a_row_that_sums_up_a_nested_list_is_left_out(desk):
    rows = [{"task": task, "success": value} for task, value in [("A", 0.6), ("B", 0.64), ("Total", 1.24)]]
    desk.write("r.json", {"results": rows})
    (group,) = desk.groups("--metric", "results.success", pattern="r.json")
    assert (group["mean"], list(group["tasks"])) == (pytest.approx(0.62), ["A", "B"])


def test_other_numbers_in_a_table_settle_an_ambiguous_one(desk):
    desk.write("de.csv", "return;loss\n1.234;0,5\n")
    desk.write("en.csv", "return;loss\n1.234;0.5\n")
    assert [g["mean"] for g in desk.groups("--metric", "return", pattern="{place}.csv")] == [1234, 1.234]


def test_a_list_in_a_cell_changes_no_number_and_stays_as_it_is(desk):
    desk.write("r.csv", 'layers,return\n"64,64",1.234\n')
    assert desk.groups("--metric", "return", pattern="r.csv")[0]["mean"] == 1.234
    desk.write("r.tsv", "seed\thidden\tloss\n0\t64,64\t1.234\n1\t64,64\t2.345\n2\t64,64\t1.875\n")
    assert desk.groups("--metric", "loss", "--strict", pattern="r.tsv")[0]["mean"] == pytest.approx(1.818)
    desk.write("r.csv", 'layers,task,success\n"256,256","1,000",0.5\n"256,256",B,0.5\n')
    (group,) = desk.groups("--group-by", "layers", pattern="r.csv")
    assert (group["params"], list(group["tasks"])) == ({"layers": "256,256"}, ["1,000", "B"])


def test_a_count_of_successes_is_no_rate(desk):
    desk.study(a=[{"successes": n, "episodes": 50} for n in (0, 1)])
    (group,) = desk.groups("--metric", "successes")
    assert group["ci"] == pytest.approx([0.5 - 6.353102, 0.5 + 6.353102])


def test_a_pipe_is_not_waited_for(desk):
    desk.write("0.json", {"success": 1})
    os.mkfifo("1.json")
    assert "1.json is a pipe" in desk("collect", pattern="{seed}.json").stdout


def test_any_number_reads_back_in_any_usual_spelling():
    chance = random.Random(0)
    for _ in range(2000):
        value = round(chance.uniform(-1, 1) * 10 ** chance.randint(0, 9), 2)
        grouped = f"{value:,.2f}"
        spellings = [
            f"{value:.2f}",
            f"{value:.12e}",
            f"{value * 100:.0f}%",
            grouped,
            grouped.replace(",", " "),
        ]
        spellings += [text.translate(str.maketrans(",.", ".,")) for text in spellings]
        assert [to_number(text) for text in spellings] == pytest.approx([value] * len(spellings)), spellings


def test_any_table_reads_back_in_any_usual_dialect(desk):
    chance = random.Random(0)
    for _ in range(150):
        values = {str(seed): round(chance.uniform(-5, 5), 2) for seed in range(chance.randint(1, 5))}
        mark, text = chance.choice(".,"), io.StringIO()
        writer = csv.writer(
            text,
            delimiter=chance.choice(",;\t|"),
            lineterminator=chance.choice(["\n", "\r\n", "\r"]),
            quoting=chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        )
        note = "x" + "".join(chance.choices('ab ,;|"é', k=5))
        writer.writerow(["seed", "note", "return"])
        writer.writerows([seed, note, f"{value:.2f}".replace(".", mark)] for seed, value in values.items())
        desk.write("r.csv", text.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
        (group,) = desk.groups("--metric", "return", pattern="r.csv")
        assert group["seeds"] == values, text.getvalue()


def test_a_damaged_file_gives_finite_numbers_or_one_message(desk):
    chance = random.Random(0)
    pieces = [b"", b"\n", b",", b";", b'"', b"{", b"]", b"\0", b"\xff", b"NaN", b"1e999", b"\\ud800", b"seed"]
    for _ in range(600):
        name = chance.choice([*READABLE, *UNREADABLE])
        desk.write(name, READABLE[name] if name in READABLE else UNREADABLE[name][0][:200])
        data = bytearray((desk.folder / name).read_bytes())
        for _ in range(chance.randint(1, 3)):
            place = chance.randint(0, len(data))
            data[place : place + chance.choice([0, 1, 4])] = chance.choice(pieces)
        desk.write(name, bytes(data))
        done = desk("collect", "--format", "json", pattern=name, status=None)
        if done.exit_code:
            assert (done.exit_code, done.stderr.count("error:")) == (2, 1), data
        else:
            means = [group["mean"] for group in json.loads(done.stdout)["groups"]]
            assert all(mean is None or math.isfinite(mean) for mean in means), data
