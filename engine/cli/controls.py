"""`liftstream pause`, `resume` and `erase`: an operator's orders, which need no restart."""

from contextlib import suppress
from typing import Annotated

import typer

from engine.cli.options import OptionalConfigPath, StatePath, open_deployment
from engine.core.fields import id_text
from engine.errors import LiftstreamError


def pause(config_path: OptionalConfigPath = None, state: StatePath = None) -> None:
    """Contact nobody until `resume`: every trigger gets `none`. Outcomes are still learned."""
    with open_deployment(config_path, state) as deployment:
        deployment.set_paused(True)
    print("Paused: every trigger gets `none` until `liftstream resume`.")


def resume(config_path: OptionalConfigPath = None, state: StatePath = None) -> None:
    """End a pause."""
    with open_deployment(config_path, state) as deployment:
        deployment.set_paused(False)
    print("Resumed.")


def erase(
    customer_id: Annotated[str, typer.Argument(metavar="CUSTOMER", help="The id, as events spell it.")],
    config_path: OptionalConfigPath = None,
    state: StatePath = None,
) -> None:
    """Remove a person from state, decisions, experience and dead letters. They are not contacted again."""
    if (spelled := id_text(customer_id)) is None:
        raise LiftstreamError(f"{customer_id!r:.60} is not a customer id")
    with open_deployment(config_path, state) as deployment:
        is_stranger = False
        with suppress(LiftstreamError):  # A state that cannot be read now must still get the request.
            is_stranger = not deployment.knows(spelled)
        deployment.erase(spelled)
    if is_stranger:
        print("The state held no profile, history or decision under this id, so check its spelling.")
        print("The id was erased all the same, and is opted out.")
    else:
        print("Erased from the engine's state, which keeps only a hashed opt-out.")
    if state is None:
        print("Input, decision and dead-letter topics keep their records until their retention ends.")
    else:
        print("Your own input and output files are unchanged.")
