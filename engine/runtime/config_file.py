"""Reads the TOML config, with secrets from the environment, and keeps those secrets out of stored copies."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from engine.core.config import Config, load_config
from engine.errors import ConfigError

SALT_VARIABLE = "LIFTSTREAM_SALT"
_MAY_HOLD_SECRETS = ("customers", "kafka", "metrics")
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)


def read_config(path: Path) -> Config:
    """Load a config file. In tables that may hold secrets, `${NAME}` stands for an environment variable."""
    try:
        source = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        expanded = {table: _expand(source[table], table) for table in _MAY_HOLD_SECRETS if table in source}
        return load_with_salt(source | expanded)
    except OSError as error:
        raise ConfigError(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def load_with_salt(source: dict[str, Any], salt: str | None = None) -> Config:
    """Load a config that may name no salt: it then gets the one given, or else the environment's."""
    salt = os.environ.get(SALT_VARIABLE, "") if salt is None else salt
    customers = source.get("customers", {})
    if salt and isinstance(customers, dict):
        source = {**source, "customers": {"salt": salt, **customers}}
    return load_config(source)


def storable_source(config: Config) -> dict[str, Any]:
    """The config as it may be written down: without the salt or the broker's settings and passwords."""
    source = {key: value for key, value in config.source.items() if key not in ("kafka", "metrics")}
    source["customers"] = {key: value for key, value in source.get("customers", {}).items() if key != "salt"}
    return source


def _expand(value: Any, key: str) -> Any:
    def lookup(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ConfigError(f"{key} needs the environment variable {found[1]}; set it")
        return os.environ[found[1]]

    if isinstance(value, dict):
        return {name: _expand(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, key) for item in value]
    return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value
