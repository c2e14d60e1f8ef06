import csv
import html
import io
import math
import re

import pytest
from markdown_it import MarkdownIt

TEXTS = [
    "<script>x</script>",
    "=cmd()",
    "a|b",
    "_a_b_",
    "50%",
    r"$x^2$ \& {#~}",
    "[a](b) *c* `d`",
    "-1+2",
    "@a",
]


@pytest.fixture
def sweep(desk):
    desk.study(h1=[0.5, 0.44, 0.56], h16=[0.62, 0.7, math.nan])
    return lambda *words: desk("collect", *words, pattern="{tree}/h{h}/seed_{seed}/result.json").stdout


@pytest.fixture
def awkward(desk):
    """Each text is a parameter and a task."""
    desk.write("r.json", [{"note": t, "task": task, "success": 0.5} for t in TEXTS for task in (t, "plain")])
    words = ["--group-by", "note", "--by-task", "--format"]
    return lambda form: desk("collect", *words, form, pattern="r.json").stdout


def test_the_table_has_columns_only_for_what_varies(sweep):
    assert sweep().splitlines()[1:] == [
        "h   seeds  seed 0  seed 1  seed 2   mean    std  95% interval",
        "1     3/3   0.500   0.440   0.560  0.500  0.060  [0.351, 0.649]",
        "16    2/3   0.620   0.700       -  0.660  0.057  [0.152, 1.000]",
        "h=16: seed 2 is missing: runs/h16/seed_2/result.json: its success is NaN, not a finite number",
    ]


def test_csv_keeps_every_digit(sweep):
    first, second = csv.DictReader(io.StringIO(sweep("--format", "csv")))
    assert list(first) == [
        *("job", "h", "metric", "n", "expected", "mean", "std", "ci_low", "ci_high"),
        *("seed_0", "seed_1", "seed_2", "missing", "why_missing"),
    ]
    assert float(first["ci_low"]) == pytest.approx(0.5 - 4.302652730 * 0.06 / math.sqrt(3), abs=1e-9)
    assert [second[key] for key in ("h", "n", "seed_1", "seed_2", "missing")] == ["16", "2", "0.7", "", "2"]


def test_markdown(sweep):
    *table, _, note = sweep("--format", "md").splitlines()
    assert table == [
        "| h | seeds | success | std | 95% interval | each seed |",
        "| --- | ---: | ---: | ---: | --- | --- |",
        "| 1 | 3/3 | 0.500 | 0.060 | [0.351, 0.649] | 0.500, 0.440, 0.560 |",
        "| 16 | 2/3 | 0.660 | 0.057 | [0.152, 1.000] | 0.620, 0.700, - |",
    ]
    assert "h=16: seed 2 is missing" in note


def test_latex(sweep):
    *table, note = sweep("--format", "latex").splitlines()
    assert table[1:] == [
        r"\begin{tabular}{lrrrll}",
        r"\toprule",
        r"h & seeds & success & std & 95\% interval & each seed \\",
        r"\midrule",
        r"1 & 3/3 & 0.500 & 0.060 & [0.351, 0.649] & 0.500, 0.440, 0.560 \\",
        r"16 & 2/3 & 0.660 & 0.057 & [0.152, 1.000] & 0.620, 0.700, - \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert note.startswith("% ") and "h=16: seed 2 is missing" in note


def test_several_metrics_get_a_column_that_names_them(desk):
    desk.study(a=[{"success": 0.5, "loss": -2}])
    rows = desk("collect", "--metric", "success", "--metric", "loss", "--format", "latex").stdout.splitlines()
    assert [row.split(" & ")[:3] for row in rows if "&" in row] == [
        ["metric", "seeds", "mean"],
        ["success", "1/1", "0.500"],
        ["loss", "1/1", "$-$2.000"],
    ]


def test_text_stays_text_in_csv(awkward):
    rows = list(csv.DictReader(io.StringIO(awkward("csv"))))
    inert = {"'" + text if text[0] in "=-@" else text for text in TEXTS}
    assert {row["note"] for row in rows} == inert
    assert {row["task"] for row in rows} == inert | {"plain", "all tasks"}


def test_text_stays_text_in_markdown(awkward):
    page = MarkdownIt("commonmark").enable("table").render(awkward("md"))
    assert set(re.findall(r"<(\w+)", page)) == {"table", "thead", "tbody", "tr", "th", "td", "ul", "li"}
    cells = [html.unescape(cell) for cell in re.findall("<td[^>]*>(.*)</td>", page)]
    assert set(cells[::7]) == set(TEXTS) <= set(cells[1::7])


def test_text_stays_text_in_latex(awkward):
    rows = awkward("latex").partition("\\bottomrule")[0].splitlines()[5:]
    assert {row.split(" & ")[0] for row in rows} == {
        r"\textless{}script\textgreater{}x\textless{}/script\textgreater{}",
        "=cmd()",
        r"a\textbar{}b",
        r"\_a\_b\_",
        r"50\%",
        r"\$x\textasciicircum{}2\$ \textbackslash{}\& \{\#\textasciitilde{}\}",
        r"{[}a](b) {*}c{*} \textasciigrave{}d\textasciigrave{}",
        "-1+2",
        "@a",
    }


@pytest.mark.parametrize("form", ["table", "json", "csv", "md", "latex"])
def test_a_name_that_is_not_unicode_is_spelt_out(desk, form):
    desk.study(**{"a\udcff": [1], "b": [0]})
    assert "udcff" in desk("collect", "--format", form).stdout
