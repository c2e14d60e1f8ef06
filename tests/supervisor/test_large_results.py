"""A result of any size is checked and kept in little memory."""

import json
import random
import tracemalloc

import pytest

from hpcjobs.records import json_stream
from hpcjobs.records.formats import EMPTY_SPEC, Failure
from hpcjobs.records.layout import Layout
from hpcjobs.records.result_files import keep_result
from hpcjobs.records.run_files import RunFiles
from hpcjobs.supervisor.readiness import gate_score

SCALARS = [0, -1.5e3, None, True, "", 'a,"],\\', "{[,é\n", float("inf")]


def document(rng, depth=0):
    items = [document(rng, depth + 1) for _ in range(rng.randrange(4) if depth < 4 else 0)]
    return rng.choice([items, {f'"{i},': item for i, item in enumerate(items)}, rng.choice(SCALARS)])


def accepts(read, argument):
    try:
        read(argument)
    except ValueError:
        return False
    return True


def test_it_accepts_what_json_accepts_wherever_the_pieces_end(tmp_path, monkeypatch):
    rng, path, verdicts = random.Random(0), tmp_path / "r.json", []
    texts = ["", ",", ",1", "1,", "1,2", "[,1]", "[1,]", "[1,,2]", '{,"a":1}', '{"a",1}', "[1],[2]", "[1,2}"]
    texts *= 10
    for _ in range(800):
        text = json.dumps(document(rng), ensure_ascii=False, indent=rng.choice([None, 1]))
        place = rng.randrange(len(text))
        damage = rng.choice(["", *',[]{}":\\0'])
        texts.append(rng.choice([text, text[:place] + damage + text[place + rng.randrange(2) :]]))
    for text in texts:
        monkeypatch.setattr(json_stream, "PIECE_LENGTH", rng.randrange(1, 12))
        path.write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
        verdicts.append(accepts(json.loads, text))
        assert accepts(lambda path: list(json_stream.checked_pieces(path)), path) == verdicts[-1], text
        assert not verdicts[-1] or "".join(json_stream.checked_pieces(path)) == text
    assert 200 < sum(verdicts) < 700


def test_the_kept_copy_is_whole_and_masked_and_takes_less_memory_than_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "PIECE_LENGTH", 10_000)
    path, kept = tmp_path / "r.json", tmp_path / "attempt/result.json"
    path.write_text(json.dumps({"episodes": [{"key": "top,secret", "return": i} for i in range(40_000)]}))
    tracemalloc.start()
    keep_result([path], path, kept.parent, ["top,secret"], is_safe=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert kept.read_text() == path.read_text().replace("top,secret", "...")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" + "1,\n" * 50 + "x]", "Expecting value: line 51"),
        ('["' + "x" * 999 + '"]', "is longer than"),
        ("[0," * 200_000, "not whole JSON"),
    ],
    ids=["damaged", "long string", "deep"],
)
def test_a_bad_result_is_named_and_not_kept(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(json_stream, "PIECE_LENGTH", 20 if len(text) < 2000 else 1 << 20)
    monkeypatch.setattr(json_stream, "LONGEST_STRING", 100)
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(Failure) as raised:
        keep_result([tmp_path / "r.json"], tmp_path, tmp_path / "attempt", [], is_safe=True)
    assert raised.value.cause == "bad-result"
    assert message in raised.value.detail
    assert not list((tmp_path / "attempt").iterdir())


def test_a_gate_says_how_much_memory_a_large_result_needs(tmp_path, monkeypatch):
    files = RunFiles(Layout(tmp_path, tmp_path, tmp_path), EMPTY_SPEC._replace(job="j", group="g"), 0)
    path = files.layout.attempt(files.run, 1) / "result.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"success": 0.5}'.ljust(1 << 20))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "9")
    with pytest.raises(Failure) as raised:
        gate_score(files, "success")
    assert "`mem: 10M`" in raised.value.detail
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "10")
    assert gate_score(files, "success") == 0.5
