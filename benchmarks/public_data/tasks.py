"""The public tables, what their columns mean, and the folds that every model shares."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from engine.evaluate.tables.spec import TableSpec

FOLDS = 5

VISITS = TableSpec(
    action="segment", control="No E-Mail", outcome="visit", ignore=["conversion", "spend"], randomized=True
)
SPEND = replace(VISITS, outcome="spend", ignore=["conversion", "visit"])
VOTES = TableSpec(action="messages", control="Control", outcome="primary2006", randomized=True)
PURCHASES = TableSpec(action="Promotion", control="No", outcome="purchase", ignore=["ID"], randomized=True)
CLICKS = TableSpec(action="item_id", control="none", outcome="click", propensity="propensity_score")

TABLES = [
    ("hillstrom.csv.gz", VISITS),
    ("hillstrom.csv.gz", SPEND),
    ("voting.csv.gz", VOTES),
    ("starbucks_promotion.csv.gz", PURCHASES),
    ("open_bandit_men.csv.gz", CLICKS),
    ("open_bandit_men.csv.gz", replace(CLICKS, control="0")),
]


@dataclass(frozen=True)
class Task:
    """Ranking customers by one action's effect over the control."""

    name: str
    file: str
    spec: TableSpec
    action: str

    def load(self, folder):
        """The rows of the action and the control, shuffled, and each row's fold."""
        table = pl.read_csv(folder / self.file, infer_schema_length=None).drop(self.spec.ignore)
        table = table.filter(pl.col(self.spec.action).is_in([self.action, self.spec.control]))
        return table[np.random.default_rng(0).permutation(len(table))], np.arange(len(table)) % FOLDS

    def arrays(self, table):
        """Features with categories one-hot, whether each row was treated, and its outcome."""
        features = table.drop(self.spec.action, self.spec.outcome)
        x = features.to_dummies(pl.selectors.string()).to_numpy().astype(float)
        return x, (table[self.spec.action] == self.action).to_numpy(), table[self.spec.outcome].to_numpy()


TASKS = [
    Task("Hillstrom women's", "hillstrom.csv.gz", VISITS, "Womens E-Mail"),
    Task("Hillstrom men's", "hillstrom.csv.gz", VISITS, "Mens E-Mail"),
    Task("Voting Neighbors", "voting.csv.gz", VOTES, "Neighbors"),
    Task("Starbucks", "starbucks_promotion.csv.gz", PURCHASES, "Yes"),
]
