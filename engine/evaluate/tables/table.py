"""A campaign table, checked and typed once, then read back in replay order in bounded pieces."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from xxhash import xxh3_64_intdigest

from engine.core.config import MAX_ACTIONS, MAX_FEATURES, NONE
from engine.evaluate.errors import LogError
from engine.evaluate.tables import audit, cells
from engine.evaluate.tables.cells import Decimal, label
from engine.evaluate.tables.reader import ROW, Reader
from engine.evaluate.tables.spec import TableSpec

PIECE_CELLS = 4_000_000
MAX_REJECTED_SHARE = 0.01
_MARKS_A_PIECE = 100  # the rows from which the edges of a piece are placed
_SHUFFLE_STREAM = 0x5AFF1E
_TOTAL = r"(?i)^\s*((grand |sub)?totals?|sum):?\s*$"


class Table:
    """Rows hold `row`, `action`, `outcome`, the spec's other roles, and `x0`, `x1`... for features.

    `who` is a hash of the row's customer, or of its number. `timed` may be turned off to have rows shuffled.
    `actions` are spelled as in the table, control first, and `action` and `rule` index them.
    A rule's choice that the table never logged is -1.
    """

    def __init__(self, source: Any, spec: TableSpec, folder: Path) -> None:
        self.spec = spec
        self.timed = spec.time is not None
        self.warnings: list[str] = []
        self.features: dict[str, str] = {}
        self._folder = folder
        reader = Reader(source, [spec.action, spec.outcome])
        self.name = reader.name
        roles = ("action", "outcome", "propensity", "customer", "time", "rule", "segment")
        self._roles = {
            role: reader.column(name) for role in roles if (name := getattr(spec, role)) is not None
        }
        for (role, name), (other, same) in combinations(self._roles.items(), 2):
            if name == same and role in ("action", "outcome", "propensity"):
                raise LogError(f"--{role} and --{other} name the same column")
        self.kept = {reader.column(name) for name in spec.keep}
        self._spellings: Counter[tuple[str, str]] = Counter()
        self._unreadable: Counter[str] = Counter()
        self._rejected: list[str] = []
        self._dated: dict[str, str | None] = {}  # features that are dates, with their spelling
        self._store(reader)
        self._refuse_sum_row()
        self._name_actions()

    def pieces(self) -> Iterator[pl.DataFrame]:
        """Every row, in order of time, or shuffled by the seed with each customer's rows together."""
        count = math.ceil(self.rows / self._piece_rows)
        spaced = pl.col("row") % math.ceil(self.rows / (_MARKS_A_PIECE * count)) == 0
        orders = self._scan().filter(spaced).select(self._order).collect().to_series()
        edges = [-np.inf, *np.quantile(orders.to_numpy(), np.arange(1, count) / count), np.inf]
        for start, end in pairwise(edges):
            piece = self._scan().filter(self._order.is_between(start, end, closed="left")).collect()
            if len(piece):
                yield self._coded(piece).sort("order", "row")

    def sample(self) -> pl.DataFrame:
        """A random sample no larger than a piece; all of a table that is smaller."""
        return self._coded(self._scan().filter(pl.col("draw") < self._piece_rows / self.rows).collect())

    @property
    def _piece_rows(self) -> int:
        return PIECE_CELLS // (len(self.features) + 10)

    @property
    def _order(self) -> pl.Expr:
        # Rows of the same time are shuffled too, as tables are often sorted by action or outcome.
        return pl.col("time") + pl.col("draw") / 1000 if self.timed else pl.col("turn")

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(sorted(self._folder.glob("*.parquet")), glob=False)

    def _store(self, reader: Reader) -> None:
        # A stream of its own: the seed's first one may be the very one that assigned the table's actions.
        random = np.random.default_rng([self.spec.seed, _SHUFFLE_STREAM])
        rejected = self.rows = 0
        for number, batch in enumerate(reader.batches()):
            batch = self._without_totals(batch)
            if number == 0:
                self._learn_types(reader, batch)
            typed = self._typed(batch).with_columns(draw=random.random(len(batch)))
            if self.spec.propensity is not None:
                typed = self._with_valid_propensity(typed, batch)
            # Rows are known by this number, which titles and empty rows must not move.
            typed = self._with_customers(typed.with_row_index("row", self.rows + 1))
            rejected, self.rows = rejected + len(batch) - len(typed), self.rows + len(typed)
            self._count_actions(typed)
            typed.drop("spelling").write_parquet(self._folder / f"{number:06}.parquet", compression="lz4")
        if rejected:
            problem = f"{rejected:,} rows have a propensity outside (0, 1]: {', '.join(self._rejected[:5])}"
            if rejected > MAX_REJECTED_SHARE * (self.rows + rejected):
                raise LogError(f"{problem}; log the probability with which each row's action was drawn")
            self.warnings.append(f"{problem}. They were rejected.")
        if not self.rows:
            raise LogError(f"{self.name} has a header but no rows")
        for name, count in (+self._unreadable).items():
            self.warnings.append(f"Cells of {name!r} that are not numbers were read as missing: {count:,}.")

    def _without_totals(self, batch: pl.DataFrame) -> pl.DataFrame:
        """A totals row says so in place of its action, or has no action and says so in another cell."""
        action = cells.text(batch[self._roles["action"]])
        elsewhere = pl.any_horizontal(False, cs.string().str.contains(_TOTAL))
        return batch.remove(pl.coalesce(action.str.contains(_TOTAL), elsewhere))

    def _refuse_sum_row(self) -> None:
        """Catches a totals row that has no label, or one in another language."""
        outcome = pl.col("outcome")
        is_sum = outcome.last().is_close(outcome.sum() / 2, rel_tol=1e-4) & ((outcome != 0).sum() > 10)
        if self._scan().select(is_sum).collect().item():
            raise LogError(f"the last row of {self.name} holds the sum of {self.spec.outcome!r}; remove it")

    def _learn_types(self, reader: Reader, batch: pl.DataFrame) -> None:
        taken = {name for role, name in self._roles.items() if role != "segment"}
        ignored = {reader.column(name) for name in self.spec.ignore}
        free = batch.drop(ROW, *taken).select(~(cs.nested() | cs.binary() | cs.object()))
        # Rows of one customer are not independent, whether or not the user thought of that.
        if "customer" not in self._roles and (name := audit.customer_column(free)):
            self._roles["customer"] = name
            if name not in ignored:
                self.warnings.append(f"Column {name!r} looks like an id, and was taken as the --customer.")
            ignored.add(name)
        for column in free:
            if column.name in ignored:
                continue
            is_number = cells.holds_numbers(column)
            if column.dtype in (pl.Date, pl.Datetime):
                self._dated[column.name] = None
            elif not is_number and (form := cells.date_format(column)):
                self._dated[column.name] = form
            self.features[column.name] = "number" if is_number or column.name in self._dated else "category"
        if len(self.features) > MAX_FEATURES:
            raise LogError(
                f"{self.name} has over {MAX_FEATURES} feature columns; leave some out with --ignore"
            )
        numeric = [
            name for name, kind in self.features.items() if kind == "number" and name not in self._dated
        ]
        numeric += [self._roles[role] for role in ("outcome", "propensity") if role in self._roles]
        usual: Decimal | None = "point" if reader.separator in (",", None) else None
        self._decimal = self.spec.decimal or cells.decimal_mark([batch[name] for name in numeric], usual)
        if "time" in self._roles:
            self._time_format = self.spec.time_format or cells.time_format(batch[self._roles["time"]])

    def _typed(self, batch: pl.DataFrame) -> pl.DataFrame:
        given = {role: batch[name] for role, name in self._roles.items()}
        typed = {"spelling": cells.text(given["action"]).fill_null("")}
        for role, column in given.items():
            if role in ("outcome", "propensity"):
                typed[role] = cells.numbers(column, self._decimal)
            elif role == "time":
                typed[role] = cells.seconds(column, self._time_format)
            else:
                typed[role] = cells.text(column) if role == "customer" else cells.labels(column)
        if self.spec.blank_is_zero:
            typed["outcome"] = typed["outcome"].set(cells.is_missing(given["outcome"]), 0)
        if not label(self.spec.control):
            typed["action"] = typed["action"].fill_null("")
        for role, advice in _REQUIRED.items():
            if getattr(self.spec, role) is not None and typed[role].null_count():
                at = int(typed[role].is_null().arg_true()[0])
                found = "is blank" if given[role][at] is None else f"holds {given[role][at]!r:.60}"
                raise LogError(f"{self.name}, row {batch[ROW][at]}: {given[role].name!r} {found}; {advice}")
        for place, (name, kind) in enumerate(self.features.items()):
            column = batch[name]
            if name in self._dated:
                values = cells.seconds(column, self._dated[name])
            else:
                values = cells.numbers(column, self._decimal) if kind == "number" else cells.labels(column)
            self._unreadable[name] += int((~cells.is_missing(column.filter(values.is_null()))).sum())
            typed[f"x{place}"] = values
        return pl.DataFrame(typed)

    def _with_customers(self, typed: pl.DataFrame) -> pl.DataFrame:
        """Add `who`, and `turn`: the place in the shuffle, which all of a customer's rows share."""
        if "customer" not in typed.columns:
            return typed.with_columns(who=_hashed(typed["row"]), turn="draw")
        typed = typed.with_columns(pl.col("customer").fill_null(pl.format("data row {}", "row")))
        turn = _hashed(typed["customer"], seed=self.spec.seed + 1) / 2.0**64
        return typed.with_columns(who=_hashed(typed["customer"]), turn=turn)

    def _with_valid_propensity(self, typed: pl.DataFrame, batch: pl.DataFrame) -> pl.DataFrame:
        valid = typed["propensity"].is_between(0, 1, closed="right").fill_null(False)
        examples = batch.filter(~valid).select(ROW, self._roles["propensity"]).head(5)
        self._rejected += [
            f"row {row} ({'blank' if value is None else value})" for row, value in examples.rows()
        ]
        return typed.filter(valid)

    def _count_actions(self, typed: pl.DataFrame) -> None:
        for key, spelling, count in typed.group_by("action", "spelling", maintain_order=True).len().rows():
            self._spellings[key, spelling] += count
        if len({key for key, _ in self._spellings}) > MAX_ACTIONS + 1:
            raise LogError(
                f"column {self._roles['action']!r} holds over {MAX_ACTIONS} actions besides the control; "
                "check --action, or group them"
            )

    def _name_actions(self) -> None:
        spelled = {key: spelling for (key, spelling), _ in reversed(self._spellings.most_common())}
        control, column = label(self.spec.control), self._roles["action"]
        if control not in spelled:
            raise LogError(
                f"no control: no row has {column!r} = {self.spec.control!r}; it holds "
                f"{sorted(spelled.values())!r:.200}. A gain is measured against rows that got no action"
            )
        if len(spelled) == 1:
            raise LogError(f"every row of {column!r} is the control, so there is no action to measure")
        keys = [control, *sorted(spelled.keys() - {control})]
        self.actions = [spelled[key] for key in keys]
        self._codes = {key: code for code, key in enumerate(keys)}
        self.counts = np.bincount(
            [self._codes[key] for key, _ in self._spellings], list(self._spellings.values())
        )

    def _coded(self, frame: pl.DataFrame) -> pl.DataFrame:
        action = pl.col("action").replace_strict(self._codes, return_dtype=pl.Int16)
        frame = frame.with_columns(action, order=self._order)
        if "rule" not in frame.columns:
            return frame
        choices = dict.fromkeys(("", NONE, "0", "no", "false"), 0)
        if len(self.actions) == 2:
            choices |= dict.fromkeys(("1", "yes", "true"), 1)
        rule = (
            pl.col("rule")
            .fill_null("")
            .replace_strict(choices | self._codes, default=-1, return_dtype=pl.Int16)
        )
        return frame.with_columns(rule)


def _hashed(names: pl.Series, seed: int = 0) -> pl.Series:
    encoded = names.cast(pl.String).cast(pl.Binary).to_list()
    return pl.Series([xxh3_64_intdigest(name, seed) for name in encoded], dtype=pl.UInt64)


_REQUIRED = {
    "action": 'remove rows that are not data, such as totals, or pass --control "" if a blank is no action',
    "outcome": "give a number or yes/no in every row, or add --blank-is-zero if a blank means no purchase",
    "customer": "give a customer in every row",
    "time": "give a time in every row, all spelled alike and as any --time-format says",
}
