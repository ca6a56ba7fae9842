"""Markdown tables, printed a row at a time so that a long run shows its progress."""

from collections.abc import Iterable


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles), flush=True)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    print_header(*titles)
    for row in rows:
        print_row(*row)
