import gzip
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from engine.evaluate.errors import LogError
from engine.evaluate.tables import table as table_module
from engine.evaluate.tables.campaign import open_campaign
from engine.evaluate.tables.spec import TableSpec

CLEAN = """\
offer,bought,spend,city,sent
Café,1,1234.5,Zürich,2026-03-14
none,0,20.25,Oslo,2026-03-01
Café,0,-3,Oslo,2026-03-02
none,1,,Zürich,2026-03-03
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SPELLINGS = {
    "semicolons and decimal commas": SEMICOLONS,
    "grouped digits and currency": SEMICOLONS.replace("1234,5", "1.234,50 €"),
    "quoted thousands": CLEAN.replace("1234.5", '"$1,234.50"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title above the header": "Spring campaign\nExported by Ana, in March\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\nnone", "\n\n,,,,\nnone") + "\n\n",
    "stray spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "yes and no": re.sub(r"(é|none),0", r"\1,no", re.sub(r"(é|none),1", r"\1,Yes", CLEAN)),
    "day-first dates": re.sub(r"2026-03-(\d\d)", r"\1/03/2026", CLEAN),
    "month-first dates": re.sub(r"2026-03-(\d\d)", r"03/\1/2026", CLEAN),
    "named months": re.sub(r"2026-03-(\d\d)", r"\1 Mar 2026", CLEAN),
    "times with an offset": re.sub(r"(2026-03-\d\d)", r"\1T02:00:00+02:00", CLEAN),
    "decomposed accents": CLEAN.replace("Café,0", "Cafe\u0301,0"),
    "n/a for a blank": CLEAN.replace("1,,", "1,N/A,"),
    "full-width digits": CLEAN.replace("20.25", "\uff12\uff10.25"),
    "American clock": re.sub(r"2026-03-(\d\d)", r"3/\1/2026 12:00 AM", CLEAN),
    "two-digit years": re.sub(r"2026-03-(\d\d)", r"\1-Mar-26", CLEAN),
    "accounting zero": CLEAN.replace(",0,", ", $-   ,"),
    "times marked UTC": re.sub(r"(2026-03-\d\d)", r"\1 00:00:00 UTC", CLEAN),
    "totals row": CLEAN + "Grand Total,2,1251.75,,\n",
    "totals row labelled in another column": CLEAN + ",2,1251.75,Total:,\n",
    "no last newline": CLEAN.rstrip(),
}


def spec(**changes):
    return TableSpec(
        **{"action": "offer", "control": "none", "outcome": "bought", "randomized": True} | changes
    )


def read(source, **changes):
    with open_campaign(source, spec(**changes)) as campaign:
        return campaign, pl.concat([piece.frame for piece in campaign.pieces()])


def typed(source, **changes):
    return read(source, time="sent", **changes)[1].select("action", "outcome", "x0", "x1", "time").rows()


def saved(folder, text, encoding="utf-8"):
    (folder / "table.csv").write_bytes(text.encode(encoding))
    return folder / "table.csv"


def march(day):
    return datetime(2026, 3, day, tzinfo=UTC).timestamp()


EXPECTED = [
    (0, 0, 20.25, "oslo", march(1)),
    (1, 0, -3, "oslo", march(2)),
    (0, 1, None, "zürich", march(3)),
    (1, 1, 1234.5, "zürich", march(14)),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_table_as_people_save_it_reads_like_a_clean_one(tmp_path, spelling):
    assert typed(saved(tmp_path, SPELLINGS[spelling])) == EXPECTED


def test_compressed_parquet_and_data_frames_read_alike(tmp_path):
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    frame.write_parquet(tmp_path / "table.parquet")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    from_pandas = pd.read_csv(saved(tmp_path, CLEAN), parse_dates=["sent"])
    for source in (frame, from_pandas, tmp_path / "table.parquet", tmp_path / "table.csv.gz"):
        assert typed(source) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("bought", "bougth"), "did you mean 'bougth'"),
        (CLEAN.replace("city", "Spend"), "two columns named 'spend'"),
        (CLEAN.replace("none", "sms"), "no control"),
        (CLEAN.replace("Café", "none"), "every row of 'offer' is the control"),
        (CLEAN.replace("Café,0", "Café,"), "row 4: 'bought' is blank.*--blank-is-zero"),
        (CLEAN.replace("Café,0", "Café,maybe"), "row 4: 'bought' holds 'maybe'"),
        (re.sub(r"2026-03-\d(\d)", r"0\1/03/2026", CLEAN), "--time-format"),
        (re.sub(r"2026-03-(\d\d)", r"460\1", CLEAN), "'46014', which is not clearly one date"),
        (re.sub(r"2026-03-(\d\d)", r"202603\g<1>0900", CLEAN), "'202603140900', which is not clearly"),
        (CLEAN.replace("1234.5", "1,234.5"), "longer than the header"),
        (CLEAN.replace(",", "\t").replace("1234.5", "1.234").replace("20.25", "20"), "--decimal"),
        (CLEAN + ",2,1251.75,,\n", "row 6: 'offer' is blank.*totals"),
        (CLEAN.replace("\n", "\r"), "line ends"),
        (SEMICOLONS.replace("1234,5", "1,234").replace("20,25", "20"), "--decimal"),
    ],
)
def test_doubtful_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(LogError, match=cause):
        typed(saved(tmp_path, text))


@pytest.mark.parametrize("spelling", ["no last newline", "day-first dates", "named months"])
def test_feature_of_dates_counts_seconds_however_it_is_spelled(tmp_path, spelling):
    for source in (saved(tmp_path, SPELLINGS[spelling]), pl.read_csv(CLEAN.encode(), try_parse_dates=True)):
        assert sorted(read(source)[1]["x2"]) == [march(day) for day in (1, 2, 3, 14)]


def test_feature_of_durations_counts_seconds():
    frame = pl.read_csv(CLEAN.encode()).with_columns(spend=pl.duration(minutes="bought"))
    assert [row[2] for row in typed(frame)] == [0, 0, 60, 60]


def test_dates_as_bare_numbers_are_read_by_the_spelling_given():
    frame = pl.read_csv(CLEAN.replace("2026-03-", "202603").encode())
    assert typed(frame, time_format="%Y%m%d") == EXPECTED
    assert typed(frame, time_format="%s")[0][-1] == 20_260_301


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encoding_is_refused_not_misread(tmp_path, encoding):
    with pytest.raises(LogError, match="UTF-8"):
        typed(saved(tmp_path, CLEAN, encoding))


def experiment(rows=3000):
    random = np.random.default_rng(0)
    mailed, age = random.random(rows) < 0.5, random.integers(18, 80, rows)
    bought = random.random(rows) < 0.1 + 0.3 * mailed
    return pl.DataFrame({"offer": np.where(mailed, "email", "none"), "bought": bought, "age": age})


def test_sound_experiment_draws_no_warning():
    assert read(experiment())[0].warnings == []


def test_sum_under_any_label_is_not_taken_for_a_customer():
    table = experiment().cast({"bought": pl.Int64})
    with pytest.raises(LogError, match=r"last row.* holds the sum of 'bought'"):
        read(pl.concat([table, table.sum().with_columns(offer=pl.lit("Gesamt"))]))


def test_design_must_be_declared():
    with pytest.raises(LogError, match=r"--randomized.*--propensity.*--estimate-propensities"):
        spec(randomized=False)


@pytest.mark.parametrize("design", [{}, {"randomized": False, "estimate_propensities": True}])
def test_mailing_every_lapsed_customer_and_nobody_else_is_refused_for_lack_of_overlap(design):
    with pytest.raises(LogError, match=r"no overlap.*'lapsed'"):
        read(experiment().with_columns(lapsed=pl.col("offer") == "email"), **design)


def test_feature_that_predicts_a_supposedly_random_assignment_is_named():
    table = experiment().filter(
        (pl.col("offer") == "email") | (pl.col("age") < 50) | (pl.col("age") % 3 == 0)
    )
    assert "predicted by 'age'" in read(table)[0].warnings[0]


def test_id_and_second_outcome_are_left_out_with_a_warning():
    table = experiment().with_row_index("member").with_columns(basket=pl.col("bought") * pl.col("age"))
    campaign, _ = read(table)
    assert list(campaign.columns) == ["age"]
    assert "'member' looks like an id" in campaign.warnings[0]
    assert "'basket' looks like a second outcome" in campaign.warnings[1]


def test_a_feature_that_gives_the_outcome_away_stays_if_the_user_vouches_for_it():
    table = experiment().with_columns(subscriber=pl.col("age") > 60)
    table = table.with_columns(bought=pl.col("bought").cast(pl.Boolean) | pl.col("subscriber"))
    assert "pass it to --keep" in read(table)[0].warnings[0]
    campaign, _ = read(table, keep=["Subscriber"])
    assert list(campaign.columns) == ["age", "subscriber"] and not campaign.warnings


def test_impossible_propensities_are_rejected_by_row():
    table = experiment().with_columns(
        chance=pl.Series([0, -0.1, 1.2, np.nan, *[0.5] * 2996], dtype=pl.Float64)
    )
    campaign, rows = read(table, randomized=False, propensity="chance")
    assert len(rows) == 2996
    assert "row 1 (0.0), row 2 (-0.1), row 3 (1.2), row 4 (nan)" in campaign.warnings[0]
    with pytest.raises(LogError, match="outside"):
        read(table.head(100), randomized=False, propensity="chance")


def test_no_piece_of_a_long_table_is_much_larger_than_its_share(monkeypatch, tmp_path):
    monkeypatch.setattr(table_module, "PIECE_CELLS", 220_000)
    sizes = [len(piece) for piece in table_module.Table(experiment(300_000), spec(), tmp_path).pieces()]
    assert sum(sizes) == 300_000 and max(sizes) < 30_000


def test_sorted_table_is_shuffled_whole_across_pieces(monkeypatch):
    monkeypatch.setattr(table_module, "PIECE_CELLS", 5000)
    _, rows = read(experiment().sort("offer"))
    assert sorted(rows["row"]) == list(range(1, 3001))
    assert rows["action"].head(300).mean() == pytest.approx(0.5, abs=0.1)
