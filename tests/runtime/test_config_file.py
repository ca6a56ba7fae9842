import random

import pytest

from engine.core.config import load_config
from engine.core.settings import LONGEST_DURATION
from engine.errors import ConfigError
from engine.runtime.config_file import read_config, storable_source

TEXT = '[actions."café"]\ncost = 0.1\n'


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "config.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(path)

    return read


def test_a_config_saved_on_windows_reads_the_same(read):
    assert read(TEXT.replace("\n", "\r\n").encode("utf-8-sig")) == read(TEXT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (TEXT + "cost = ", "line 3|end of document"),
        (TEXT + "cots = 1", "did you mean `cost`"),
        (TEXT + '[customers]\nsalt = "${NOT_SET_ANYWHERE}"', "customers.salt needs .* NOT_SET_ANYWHERE"),
    ],
)
def test_a_bad_config_names_its_file_and_the_cause(read, content, cause):
    with pytest.raises(ConfigError, match=rf"config\.toml.*({cause})"):
        read(content)


def test_secrets_come_from_the_environment_and_are_never_stored(read, monkeypatch):
    monkeypatch.setenv("LIFTSTREAM_SALT", "pepper")
    monkeypatch.setenv("BROKER", "127.0.0.1:19092")
    config = read(TEXT + '[kafka]\nbootstrap_servers = "${BROKER}"')
    assert (config.customers.salt, config.kafka.bootstrap_servers) == ("pepper", "127.0.0.1:19092")
    assert storable_source(config) == {"actions": {"café": {"cost": 0.1}}, "customers": {}}


def test_any_text_is_a_bounded_duration_or_a_clear_refusal():
    rng, accepted = random.Random(5), 0
    pieces = ["0", "7", "99999", ".", "-", "e", "inf", " ", "\n", "٣", "s", "m", "H", "d", "w", "\0"]
    for _ in range(3000):
        window = "".join(rng.choices(pieces, k=rng.randrange(5)))
        try:
            config = load_config({"actions": {"email": {}}, "outcomes": {"window": window}})
        except ConfigError as error:
            assert str(error).startswith("outcomes.window")
        else:
            accepted += 1
            assert 0 < config.outcomes.window <= LONGEST_DURATION
    assert accepted > 10
