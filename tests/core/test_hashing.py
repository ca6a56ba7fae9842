"""The keyed hash behind every stored id."""

from engine.core.hashing import siphash

SECRET = bytes(range(16))
# From `openssl mac -macopt hexkey:000102030405060708090a0b0c0d0e0f -macopt size:8 SIPHASH`.
OPENSSL = {
    "": "310E0EDD47DB6F72",
    "7": "14E6F7B7773D7318",
    "seven77": "94CD1C34C528FDEB",
    "eight888": "F4BD431112097BAC",
    "ÿ\x00\n€": "4C55F18DBB54252D",
    "ann@example.com": "02C692889C765169",
    "long" * 70: "851434E352EEAF3C",
}


def test_the_example_in_the_siphash_paper_comes_out():
    assert siphash(SECRET, [bytes(range(15)).decode()]).tolist() == [0xA129CA6149BE45E5]


def test_texts_of_any_length_hash_as_in_openssl():
    hashes = siphash(SECRET, list(OPENSSL))
    assert hashes.astype("<u8").tobytes() == bytes.fromhex("".join(OPENSSL.values()))
