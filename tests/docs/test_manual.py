"""The manual's examples run, its TOML parses, and its links, commands and metrics exist."""

import os
import re
import subprocess
import sys
import textwrap
import tomllib
from itertools import groupby
from pathlib import Path

import pytest
import typer

from engine.cli.app import app
from engine.core.config import load_config
from engine.runtime.metrics import Monitor

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page: Path, *languages: str) -> list[tuple[str, str]]:
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, textwrap.dedent(code)) for _, language, code in found if language in languages]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "sh", "python")], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run_in_order_in_an_empty_folder(page, tmp_path):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    # Neighbouring blocks of one language share a process, and so their variables.
    for language, run in groupby(blocks(page, "sh", "python"), key=lambda block: block[0]):
        code = "\n".join(code for _, code in run)
        shell = ["bash", "-e", "-o", "pipefail", "-c"] if language == "sh" else [sys.executable, "-c"]
        ended = subprocess.run(
            [*shell, code],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == 0, f"{code}\n{ended.stdout[-2000:]}\n{ended.stderr[-2000:]}"


@every_page
def test_toml_blocks_parse(page):
    for _, code in blocks(page, "toml"):
        tomllib.loads(code)


@every_page
def test_links_lead_to_files(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_command_is_on_the_commands_page():
    page = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in page] == []


def test_the_metrics_page_lists_exactly_the_metrics_served():
    families = Monitor(load_config({"actions": {"email": {}}})).registry.collect()
    served = {family.name + "_total" * (family.type == "counter") for family in families}
    page = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`(liftstream_\w+)", page)) == {name for name in served if "liftstream" in name}
