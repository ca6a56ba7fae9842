"""Reading a table's cells as people type them: labels, numbers and times."""

from typing import Literal

import polars as pl

from engine.evaluate.errors import LogError

Decimal = Literal["point", "comma"]

_YES_NO = {"yes": "1", "y": "1", "true": "1", "t": "1", "no": "0", "n": "0", "false": "0", "f": "0"}
_MISSING = ["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
_NUMBER = {
    "point": r"^[-+]?(\d*|[1-9]\d{0,2}(,\d{2})*(,\d{3})+)(\.\d*)?(e[-+]?\d+)?%?$",
    "comma": r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[-+]?\d+)?%?$",
}
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%B %d, %Y"),
    *(
        start + year
        for start in ("%d.%m.", "%d/%m/", "%m/%d/", "%d-%m-", "%d %B ", "%d-%b-")
        for year in ("%Y", "%y")
    ),
)
_DATE_AS_DIGITS = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d+$"
_CLOCKS = (
    *("", " %H:%M", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M:%S%.f UTC", " %I:%M %p", " %I:%M:%S %p"),
    *("T%H:%M", "T%H:%M:%S%.f", "T%H:%M:%S%.f%#z"),
)
_YEAR_1900, _YEAR_1973, _YEAR_5000 = -2.2e9, 1e8, 1e11


def text(column: pl.Series) -> pl.Series:
    """The cells as trimmed text, with None for blanks."""
    return column.cast(pl.String).str.replace_all(r"\s+", " ").str.strip_chars().replace("", None)


def labels(column: pl.Series) -> pl.Series:
    """The cells as keys that ignore letter case, spacing, the encoding of accents and a trailing ".0"."""
    return text(column).str.normalize("NFC").str.to_lowercase().str.replace(r"^(-?\d+)[.,]0+$", "$1")


def label(value: object) -> str:
    return labels(pl.Series([str(value)])).item() or ""


def is_missing(column: pl.Series) -> pl.Series:
    return labels(column).fill_null("").is_in(_MISSING)


def numbers(column: pl.Series, decimal: Decimal) -> pl.Series:
    """The cells as finite numbers, with None for the rest. Yes is 1, no is 0 and "5%" is 0.05."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        values = column.cast(pl.Float64)
    else:
        digits = _digits(column)
        digits = digits.set(~digits.str.contains(_NUMBER[decimal]).fill_null(False), None)
        bare = digits.str.replace_all("[,%]" if decimal == "point" else "[.%]", "").str.replace(",", ".")
        values = bare.cast(pl.Float64, strict=False) / (1 + 99 * digits.str.ends_with("%").cast(pl.Float64))
    return values.set(~values.is_finite().fill_null(False), None)


def _digits(column: pl.Series) -> pl.Series:
    plain = column.cast(pl.String).str.normalize("NFKC").str.to_lowercase()
    plain = plain.str.replace(r"^\s*(\p{Sc}\s*-|-\s*\p{Sc})\s*$", "0")  # as Excel's accounting format has it
    bare = plain.str.replace_all(r"[\s\p{Sc}'\u2019]", "")
    return bare.str.replace(r"^\((.*)\)$", "-$1").str.replace("\u2212", "-").replace(_YES_NO)


def holds_numbers(column: pl.Series) -> bool:
    """Whether nearly all the filled cells are numbers, under one decimal mark or the other."""
    readable = max(numbers(column, "point").count(), numbers(column, "comma").count())
    return readable > 0 and readable >= 0.95 * int((~is_missing(column)).sum())


def decimal_mark(columns: list[pl.Series], usual: Decimal | None) -> Decimal:
    """The mark that the numbers themselves prove. Where "1,234" could mean two things, refuse."""
    proofs: dict[Decimal, int] = {"point": 0, "comma": 0}
    doubt = None
    for column in (column for column in columns if column.dtype == pl.String):
        point, comma = numbers(column, "point"), numbers(column, "comma")
        proofs["point"] += int((point.is_not_null() & comma.is_null()).sum())
        proofs["comma"] += int((comma.is_not_null() & point.is_null()).sum())
        either = column.filter(point != comma)
        either = either.filter(either.str.contains(",")) if usual == "point" else either
        doubt = doubt or (f"{column.name!r} holds {either[0]!r}" if len(either) else None)
    if doubt and not any(proofs.values()):
        raise LogError(
            f"column {doubt}, which could be read two ways; add --decimal point or --decimal comma"
        )
    return "comma" if proofs["comma"] > proofs["point"] else "point"


def date_format(column: pl.Series) -> str | None:
    """The spelling of dates that fits most cells, unless another fits as many and reads them otherwise."""
    cells = text(column).unique(maintain_order=True)
    cells = cells.filter(~is_missing(cells))
    if not cells.head(1).str.contains(r"\d\D+\d").any():
        return None
    spellings = [date + clock for date in _DATES for clock in _CLOCKS]
    fits = [form for form in spellings if seconds(cells.head(1), form).null_count() == 0]
    unread = {form: seconds(cells, form).null_count() for form in fits}
    best = [form for form in fits if unread[form] == min(unread.values()) < len(cells) / 2]
    agree = best and all(seconds(cells, form).equals(seconds(cells, best[0])) for form in best)
    return best[0] if agree else None


def time_format(column: pl.Series) -> str | None:
    """The spelling of a column that must hold times; None for timestamps and epoch numbers."""
    cells = text(column).drop_nulls()
    if column.dtype.is_temporal() or cells.is_empty():
        return None
    counts = cells.cast(pl.Float64, strict=False)
    if counts.null_count():
        if form := date_format(column):
            return form
    elif (counts >= _YEAR_1973).any() and not cells.str.contains(_DATE_AS_DIGITS).all():
        return None
    raise LogError(
        f"column {column.name!r} holds {cells[0]!r}, which is not clearly one date; save dates as text, or "
        'give their spelling, such as --time-format "%d/%m/%Y", %Y%m%d, or %s for seconds'
    )


def seconds(column: pl.Series, form: str | None) -> pl.Series:
    """The cells as epoch seconds, with None for the rest. Times without a zone are UTC."""
    if form and form != "%s" and not column.dtype.is_temporal():
        try:
            column = text(column).str.to_datetime(form, strict=False, time_unit="us")
        except pl.exceptions.PolarsError:
            raise LogError(f'--time-format {form!r} is not a date pattern such as "%d/%m/%Y %H:%M"') from None
    if column.dtype.is_temporal():
        values = column.dt.epoch("us") / 1e6
    else:
        values = numbers(column, "point")
        values = values.zip_with(values < _YEAR_5000, values / 1000)
    return values.set(~values.is_between(_YEAR_1900, _YEAR_5000).fill_null(False), None)
