"""Opening a campaign table: CSV, compressed CSV, Parquet or a data frame."""

import csv
import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from engine.evaluate.errors import LogError
from engine.evaluate.tables.cells import label, text

ROW = "\0row"
BATCH_ROWS = 100_000
_TITLE_LINES = 30
_ADVICE = {
    "utf": "save it as CSV in UTF-8",
    "more fields": "a row is longer than the header, so put quotes around cells that hold the separator",
    "malformed": "look for a stray quotation mark",
    "could not parse": "look for a stray quotation mark",
}


class Reader:
    """Yields a table's filled rows in batches, with `ROW` numbering them as a spreadsheet would."""

    def __init__(self, source: Any, known_columns: list[str]) -> None:
        """The header of a CSV file is the first line that names most of `known_columns`."""
        self.name = Path(source).name if isinstance(source, str | Path) else "the data frame"
        self.separator: str | None = None
        self._first_row = 1
        with self._reading():
            frame = (
                self._open(Path(source), known_columns) if isinstance(source, str | Path) else _lazy(source)
            )
            self.columns = [" ".join(name.split()) for name in frame.collect_schema()]
            self._refuse_twins()
            self._frame = frame.rename(dict(zip(frame.collect_schema(), self.columns, strict=True)))

    def column(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        spellings = {label(column): column for column in self.columns}
        if label(name) not in spellings:
            close = difflib.get_close_matches(label(name), spellings, n=1)
            advice = f"did you mean {spellings[close[0]]!r}?" if close else f"it has {self.columns!r:.300}"
            raise LogError(f"{self.name} has no column {name!r}; {advice}")
        return name if name in self.columns else spellings[label(name)]

    def batches(self) -> Iterator[pl.DataFrame]:
        frame = self._frame.with_columns(cs.duration().dt.total_seconds())
        numbered = frame.with_row_index(ROW, self._first_row)
        with self._reading():
            for batch in numbered.collect_batches(chunk_size=BATCH_ROWS):
                cells = [text(column) if column.dtype == pl.String else column for column in batch.drop(ROW)]
                filled = pl.DataFrame(cells).select(pl.any_horizontal(pl.all().is_not_null())).to_series()
                if filled.any():
                    yield batch.filter(filled)

    def _open(self, path: Path, known_columns: list[str]) -> pl.LazyFrame:
        if not path.is_file():
            raise LogError(f"there is no file {path}")
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip"):
            raise LogError(f"{self.name}: save the table as CSV (UTF-8) or Parquet")
        if path.suffix.lower() in (".parquet", ".pq"):
            return pl.scan_parquet(path, glob=False)
        lines = pl.scan_lines(path, glob=False).head(_TITLE_LINES).collect().to_series()
        wanted = {*map(label, known_columns)}

        def likeness(header: tuple[int, str]) -> tuple[int, int]:
            names = next(csv.reader([lines[header[0]].strip("\ufeff\r")[:100_000]], delimiter=header[1]), [])
            return len(wanted & {" ".join(name.strip(' "').lower().split()) for name in names}), len(names)

        if lines.is_empty():
            raise LogError(f"{self.name} is empty")
        line, self.separator = max(
            ((line, mark) for line in range(len(lines)) for mark in ",;\t|"), key=likeness
        )
        self._first_row = line + 2
        return pl.scan_csv(path, separator=self.separator, skip_lines=line, infer_schema=False, glob=False)

    def _refuse_twins(self) -> None:
        names = [label(name.partition("_duplicated_")[0]) for name in self.columns]
        if twins := [name for name in names if name and names.count(name) > 1]:
            raise LogError(f"{self.name} has two columns named {twins[0]!r}; rename or remove one")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except csv.Error:
            raise LogError(f"{self.name} has old Mac line ends; save it as CSV in UTF-8") from None
        except (pl.exceptions.PolarsError, OSError) as error:
            cause = str(error).strip().splitlines()[0]
            advice = next((f"; {text}" for sign, text in _ADVICE.items() if sign in cause.lower()), "")
            raise LogError(f"cannot read {self.name}: {cause:.200}{advice}") from None


def _lazy(frame: Any) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if hasattr(frame, "notna"):
        # Polars' own conversion from pandas needs pyarrow for any column of text.
        frame = frame.astype(object).where(frame.notna(), None).rename(columns=str).to_dict("list")
    return pl.DataFrame(frame, strict=False).lazy()
