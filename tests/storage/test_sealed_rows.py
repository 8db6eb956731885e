"""Damage is reported, never read as another value; encryption leaves no content in clear."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from storage_kit import chain, config, log_of, open_saver, sql

from stepwell._storage.sealing import Sealer
from stepwell.errors import CorruptDataError, EncryptionKeyError
from stepwell.types import Command, interrupt

OLD, NEW = b"o" * 32, b"n" * 32
HEAD = "(SELECT max(checkpoint_id) FROM stepwell_rows)"
BASE = f"(SELECT base_id FROM stepwell_rows WHERE checkpoint_id = {HEAD} AND slot = 0)"
FIRST = "(SELECT data FROM stepwell_rows ORDER BY checkpoint_id LIMIT 1)"


@pytest.mark.parametrize("key", [None, NEW])
@settings(derandomize=True, max_examples=25, deadline=None)
@given(data=st.binary(max_size=40))
def test_every_flipped_bit_and_every_cut_is_noticed(key, data):
    sealer = Sealer(key)
    blob = sealer.seal(data, "here")
    assert sealer.unseal(blob, "here") == data
    number = int.from_bytes(blob)
    flipped = [(number ^ 1 << bit).to_bytes(len(blob)) for bit in range(len(blob) * 8)]
    for damaged in [*flipped, *(blob[:end] for end in range(len(blob)))]:
        with pytest.raises((CorruptDataError, EncryptionKeyError)):
            sealer.unseal(damaged, "here")
    with pytest.raises(CorruptDataError):
        sealer.unseal(blob, "elsewhere")


def asking(saver):
    return chain(saver, "abc", b=lambda: interrupt("secret question"))


@pytest.mark.parametrize(
    "damage",
    [
        f"DELETE FROM stepwell_rows WHERE checkpoint_id = {HEAD}",
        f"DELETE FROM stepwell_rows WHERE checkpoint_id = {BASE}",
        "DELETE FROM stepwell_rows WHERE slot > 0",
        "DELETE FROM stepwell_rows",
        "DELETE FROM stepwell_threads",
        f"UPDATE stepwell_rows SET data = {FIRST} WHERE checkpoint_id = {HEAD}",
        f"UPDATE stepwell_rows SET base_id = '' WHERE checkpoint_id = {HEAD}",
        f"UPDATE stepwell_rows SET base_id = checkpoint_id WHERE checkpoint_id = {HEAD}",
        f"UPDATE stepwell_rows SET ns = 'x' WHERE checkpoint_id = {HEAD}",
        "UPDATE stepwell_rows SET slot = slot + 1 WHERE slot > 0",
        "UPDATE stepwell_threads SET owner = 'someone'",
        "UPDATE stepwell_threads SET standing = NULL",
    ],
)
def test_damaged_or_missing_rows_raise(target, damage):
    with open_saver(target) as saver:
        asking(saver).invoke({"log": ["long enough to be stored as changes" * 99]}, config())
    sql(target, damage)
    with open_saver(target) as saver:
        with pytest.raises(CorruptDataError):
            asking(saver).get_state(config())
        with pytest.raises(CorruptDataError):
            asking(saver).invoke(Command(resume="yes"), config())
        saver.delete_thread("t")
        assert log_of(asking(saver)) is None


def test_the_whole_thread_is_counted(target):
    with open_saver(target) as saver:
        chain(saver).invoke({"log": []}, config())
        sql(target, f"DELETE FROM stepwell_rows WHERE data = {FIRST}")
        with pytest.raises(CorruptDataError, match="missing"):
            saver.backend.rows("t")


def everything_stored(target):
    return repr([sql(target, f"SELECT * FROM stepwell_{t}") for t in ("threads", "rows", "tags")])


def fill(target, key):
    with open_saver(target, encryption_key=key) as saver:
        given = {**config(), "metadata": {"secret key": "secret value"}}
        asking(saver).invoke({"log": ["secret input"]}, given)


def test_encryption_leaves_no_content_in_clear(target):
    def fail():
        raise ValueError("secret error")

    fill(target, NEW)
    with open_saver(target, encryption_key=NEW) as saver:
        graph = chain(saver, "abc", b=lambda: interrupt("secret question"), c=fail)
        with pytest.raises(ValueError, match="secret"):
            graph.invoke(Command(resume="secret answer"), config())
        (found,) = saver.threads(metadata={"secret key": "secret value"})
        assert "secret error" in found.error
    assert "secret" not in everything_stored(target)


@pytest.mark.parametrize(
    ("written", "opened", "message"),
    [(OLD, NEW, "another key"), (OLD, None, "is encrypted"), (None, NEW, "not encrypted")],
)
def test_the_wrong_key_is_refused_even_for_a_new_thread(target, written, opened, message):
    fill(target, written)
    with open_saver(target, encryption_key=opened) as saver:
        for thread_id in ("t", "new"):
            with pytest.raises(EncryptionKeyError, match=message):
                chain(saver).invoke({"log": []}, config(thread_id))


def test_a_plain_row_in_an_encrypted_database_is_refused(target):
    fill(target, NEW)
    with open_saver(target, encryption_key=[None, NEW]) as careless:
        chain(careless).invoke({"log": []}, config("plain"))
    with open_saver(target, encryption_key=NEW) as saver:
        assert log_of(asking(saver)) == ["secret input", "a"]
        with pytest.raises(EncryptionKeyError, match="not encrypted"):
            log_of(chain(saver), "plain")


@pytest.mark.parametrize("old", [OLD, None])
def test_rotation(target, old):
    fill(target, old)
    assert ("secret" in everything_stored(target)) == (old is None)
    with open_saver(target, encryption_key=[NEW, old]) as saver:
        assert len([*saver.threads(metadata={"secret key": "secret value"})]) == 1
        during = chain(saver, "a", a=saver.rotate_key).invoke({"log": []}, config("live"))
        assert during == {"log": [["live"]]}
        assert saver.rotate_key() == []
    assert "secret" not in everything_stored(target)
    with open_saver(target, encryption_key=NEW) as saver:
        assert len([*saver.threads(metadata={"secret key": "secret value"})]) == 1
        assert asking(saver).invoke(Command(resume="yes"), config())["log"][-2:] == ["yes", "c"]


@pytest.mark.parametrize("key", [b"short", "x" * 32, []])
def test_a_bad_key_is_refused(key):
    with pytest.raises(ValueError, match="encryption_key"):
        Sealer(key)
