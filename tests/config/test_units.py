import random

import pytest

from hpcjobs.config import units


@pytest.mark.parametrize(
    ("text", "seeds"),
    [("0-2", (0, 1, 2)), ("1,5,9351", (1, 5, 9351)), ("0-8:2", (0, 2, 4, 6, 8)), ("2, 1,2", (1, 2))],
)
def test_seed_lists(text, seeds):
    assert units.parse_seeds(text) == seeds


@pytest.mark.parametrize(
    "text", ["", "2-0", "-1", "a", "0-", "0-4:0", "1,,2", "1.5", "0-99999999999", "²", "0..2"]
)
def test_bad_seed_lists_are_refused(text):
    with pytest.raises(ValueError, match=r"Write|Ask"):
        units.parse_seeds(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "2:00:00": 7200,
        "10:00": 600,
        "90": 5400,
        "1-0": 86400,
        "1-02:30": 95400,
        "2h": 7200,
        "1h 30m": 5400,
        "45s": 45,
    }.items(),
)
def test_times_read_as_slurm_reads_them(text, seconds):
    assert units.parse_seconds(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"), {"32G": 32768, "32GB": 32768, "32 GiB": 32768, "500m": 500, "1.5G": 1536}.items()
)
def test_sizes(text, size):
    assert units.parse_megabytes(text) == size


def test_what_is_formatted_reads_back_the_same():
    chance = random.Random(0)
    for _ in range(500):
        seeds = tuple(sorted(chance.sample(range(40), chance.randint(1, 30))))
        number = chance.randint(1, 10**6)
        assert units.parse_seeds(units.format_seeds(seeds)) == seeds
        assert units.parse_seconds(units.format_seconds(number)) == number
        assert units.parse_megabytes(units.format_megabytes(number)) == number


@pytest.mark.parametrize("parse", [units.parse_seeds, units.parse_seconds, units.parse_megabytes])
def test_any_text_gives_a_value_or_advice(parse):
    chance, advice = random.Random(1), set()
    for _ in range(2000):
        try:
            assert parse("".join(chance.choices("0129-:,. Ghm", k=chance.randint(0, 6))))
        except ValueError as error:
            advice.add("Write" in str(error) or "Ask" in str(error))
    assert advice == {True}
