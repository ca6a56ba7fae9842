"""What the package asks for is what it uses, at the versions that the tests run with."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["confluent"]]
BOUNDS = dict(re.match(r"([\w-]+)\S*?>=([\w.]+)", requirement).groups() for requirement in REQUIRED)
USED_BY_OTHERS = {"crc32c", "tzdata"}  # by kafka-python and zoneinfo


def test_each_lower_bound_is_the_pinned_version():
    pins = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))
    assert BOUNDS.items() <= pins.items()


def test_the_product_imports_exactly_what_it_declares():
    own = {"engine", "connectors"}
    source = "".join(path.read_text(encoding="utf-8") for name in own for path in (ROOT / name).rglob("*.py"))
    found = re.findall(r"^ *(?:from (\w+)\S* import |import (\w+))", source, re.MULTILINE)
    modules, owners = set(map("".join, found)) - own - sys.stdlib_module_names, packages_distributions()
    imported = {owners[module][0].lower().replace("_", "-") for module in modules}
    assert imported == BOUNDS.keys() - USED_BY_OTHERS
