import threading

from stepwell.store.base import PutOp
from stepwell.store.memory import InMemoryStore

NS = ("n",)


def test_an_expired_item_is_gone_before_any_sweep(store, wait_minutes):
    store.put(NS, "k", {"n": 1}, ttl=1)
    born = store.get(NS, "k").created_at
    wait_minutes(2)
    assert store.get(NS, "k") is None
    assert store.search(NS) == store.search(NS, filter={"n": 1}) == store.list_namespaces() == []
    assert store.update(NS, "k", lambda value: {"was": value}) == {"was": None}
    assert store.get(NS, "k").created_at > born


def test_reads_start_the_time_again_unless_told_not_to(store, wait_minutes):
    store.batch([PutOp(NS, key, {"key": key}, ttl=10) for key in ("got", "a", "b", "peeked")])
    wait_minutes(8)
    store.get(NS, "got")
    store.search(NS, filter={"key": {"$in": ["a", "b"]}})
    store.get(NS, "peeked", refresh_ttl=False)
    store.search(NS, refresh_ttl=False)
    wait_minutes(8)
    assert {item.key for item in store.search(NS)} == {"got", "a", "b"}


def test_settings_and_sweeping(open_store, wait_minutes):
    store = open_store(ttl={"default_ttl": 10, "refresh_on_read": False})
    store.put(NS, "default", {})
    store.put(NS, "forever", {}, ttl=None)
    wait_minutes(8)
    assert store.get(NS, "default")
    assert store.sweep_ttl() == 0
    wait_minutes(8)
    assert store.sweep_ttl() == 1
    assert [item.key for item in store.search(NS)] == ["forever"]


def test_update_keeps_an_items_time_to_live(store, wait_minutes):
    store.put(NS, "k", {}, ttl=10)
    wait_minutes(8)
    store.update(NS, "k", lambda value: {"n": 1})
    wait_minutes(8)
    assert store.get(NS, "k", refresh_ttl=False)
    wait_minutes(8)
    assert store.get(NS, "k") is None


def test_the_sweeper_outlives_a_failure_and_stops_on_request(monkeypatch, caplog):
    store, rounds, second = InMemoryStore(), [], threading.Event()

    def sweep(now):
        rounds.append(now)
        if len(rounds) == 1:
            raise OSError("disk trouble")
        second.set()

    monkeypatch.setattr(store._shelf, "sweep", sweep)
    finished = store.start_ttl_sweeper(0.0001)
    assert store.start_ttl_sweeper() is finished
    assert second.wait(30)
    assert store.stop_ttl_sweeper() and finished.done()
    assert "disk trouble" in caplog.text
