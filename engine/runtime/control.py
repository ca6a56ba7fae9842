"""What operator commands may ask of a deployment, whether it lives in a state folder or on Kafka."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from engine.core.config import Config
from engine.runtime.jobs import ModelRecord

if TYPE_CHECKING:
    import numpy as np

    from engine.core.learner import Learner
    from engine.core.partition import Partition

    Rows = np.ndarray[Any, Any]

KEPT_BUNDLES = 10
KEPT_REFUSALS = 100


@dataclass(frozen=True)
class ModelHistory:
    """Refinements, oldest first and without their bundles. Version 0 is the online learner on its own."""

    records: list[ModelRecord]
    pinned: int | None

    @property
    def promoted(self) -> list[int]:
        return [0, *(record.version for record in self.records if record.result == "promoted")]

    @property
    def wanted(self) -> int:
        """The version that workers should serve: the pinned one, or else the newest promoted."""
        return self.promoted[-1] if self.pinned is None else self.pinned

    @property
    def next_version(self) -> int:
        return max((record.version for record in self.records), default=0) + 1

    @property
    def outdated(self) -> list[int]:
        """Versions to delete: all but the wanted bundle, the newest bundles and the newest other verdicts."""
        others = [record.version for record in self.records if record.result != "promoted"]
        kept = {self.wanted, *self.promoted[-KEPT_BUNDLES:], *others[-KEPT_REFUSALS:]}
        return [record.version for record in self.records if record.version not in kept]


@dataclass(frozen=True)
class Restored:
    """A private copy of what was last committed. Changing it changes nothing stored.

    Each partition holds its lift tally. The learner holds the live bundle and all partitions' experience.
    """

    partitions: "list[Partition]"
    learner: "Learner"


class Deployment(Protocol):
    """Every method works whether or not workers are running, and refuses with a `LiftstreamError`."""

    @property
    def config(self) -> Config: ...

    def status(self) -> dict[str, Any]:
        """The figures of `engine.core.inspection.describe`, plus `paused`. Imports no torch or EconML."""

    def restore(self) -> Restored:
        """The state behind `explain`, the lift report and simulations."""

    def knows(self, customer_id: str) -> bool:
        """Whether the state holds a profile, a history or a decision under this id."""

    def erase(self, customer_id: str) -> None:
        """Remove a person, keeping only a hashed opt-out. Returns once the erasure is durable."""

    def set_paused(self, paused: bool) -> None:
        """While paused, every trigger gets `none`. It outlasts restarts."""

    def models(self) -> ModelHistory: ...

    def pin(self, version: int | None) -> None:
        """Serve this promoted version whatever later refinements find; None follows the newest again."""

    def refine(self, past: "Rows | None" = None) -> ModelRecord:
        """Run one job to its end and publish its record. `past` holds settled rows to start warm from."""

    def close(self) -> None: ...
