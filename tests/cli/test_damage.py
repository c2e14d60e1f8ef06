"""Whatever is in the run folders, looking at them gives an answer."""

import json
import shutil

import pytest
from click.testing import CliRunner

from hpcjobs.cli import main


@pytest.fixture
def mixed(lab):
    lab.pipeline()
    lab.flag("fail_fit_1")
    lab("submit", "score", "--seeds", "0-1", status=1)
    return lab


def misshapen(data):
    """Valid JSON with each field of the wrong type."""
    fields = json.loads(data) if data.startswith(b"{") else {}
    return json.dumps({key: [[None]] if key != "format" else value for key, value in fields.items()}).encode()


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda _: b"\xff\0" * 9, lambda _: b"[]", misshapen],
)
@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.slow
def test_a_damaged_file_crashes_nothing_and_changes_no_number(mixed, damage, has_index):
    for path in list(mixed.folder.glob("outputs/hpc/records/**/*.json")):
        original = path.read_bytes()
        path.write_bytes(damage(original))
        for words in (
            ["status"],
            ["status", "--json"],
            ["explain", "--seeds", "0-1"],
            ["collect", "--format", "json"],
        ):
            for index in [] if has_index else mixed.folder.glob("outputs/hpc/records/*/index"):
                shutil.rmtree(index)
            result = CliRunner().invoke(main, ["-c", str(mixed.folder), *words], catch_exceptions=False)
            assert result.exit_code == 0, (path, result.output)
        assert [group["seeds"] for group in json.loads(result.stdout)["groups"]] in ([{"0": 0.5}], [{}]), path
        path.write_bytes(original)


def test_the_index_is_rebuilt_from_the_records(mixed):
    before = mixed.runs()
    index = mixed.folder / "outputs/hpc/records/score/index"
    names = sorted(index.iterdir())
    shutil.rmtree(index)
    assert mixed.runs() == before
    assert sorted(index.iterdir()) == names


def test_a_record_from_a_later_release_asks_for_an_upgrade(mixed):
    (mixed.attempt("fit", 1) / "end.json").write_text('{"format": 99}')
    assert "later hpcjobs" in mixed("status", status=1).stderr


def bytes_read():
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


def test_a_log_of_a_gigabyte_that_is_not_utf8_is_read_only_at_its_end(mixed):
    (log,) = mixed.folder.glob("outputs/hpc/logs/fit_*_1.err")
    with log.open("r+b") as stream:
        stream.seek(1 << 30)
        stream.write(b"\xff\xfe\nModuleNotFoundError: No module named 'gym'\n")
    before = bytes_read()
    outputs = [
        CliRunner().invoke(main, ["-c", str(mixed.folder), word])
        for word in ("status", "explain", "collect", "logs")
    ]
    assert bytes_read() - before < 1 << 25
    assert [result.exit_code for result in outputs] == [0] * 4
    assert "No module named 'gym'" in outputs[1].stdout


def test_a_damaged_description_does_not_turn_stale_into_done_and_submit_mends_it(mixed):
    (path,) = mixed.folder.glob("outputs/hpc/records/score/*/group.json")
    path.write_text("")
    assert mixed.one("score")["cause"] == "damaged-record"
    mixed("submit", "score")
    assert (mixed.one("score")["state"], mixed.starts("score", 0)) == ("done", 1)
