"""Feed damaged values to the decoder, under caps on memory and time.

    python bench/fuzz_decoder.py [--seconds 600] [--seed 0]

A finding is any error but a StorageError, running out of memory or time, an import outside the
codec's fixed table, or a value that changes when it is saved and loaded again. Exits 1 if there is
one. Needs a Unix system and the `test` extra.
"""

import argparse
import faulthandler
import random
import resource
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

from ormsgpack import Ext, packb, unpackb

from stepwell._codec import Codec, describe
from stepwell.errors import StorageError, UnsavableValueError

MEMORY_BYTES = 2 * 2**30
SLOW_SECONDS = 1.0
HUNG_SECONDS = 30
TABLE_PACKAGES = {"langchain_core", "numpy", "pydantic", "pydantic_core", "tzdata", "encodings"}
EDGES = [0, 1, -1, 255, 2**31, 2**63, -(2**63), 1e308, float("nan"), None, True, "", b"", [], {}]
EDGES += [
    "1e999999999",
    "9" * 5000,
    "(" * 500,
    "a{99999999}",
    "O",
    "V9999999999",
    "../..",
    "this:s",
]


def corpus(codec):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from codec.samples import EXAMPLES, conversation

    return [codec.encode(value, "seed") for value in [*EXAMPLES, EXAMPLES, conversation(3)]]


def damage_bytes(rng, data, seeds):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start, other = rng.randrange(len(data) + 1), rng.choice(seeds)
        patch = rng.choice(
            [
                b"",
                rng.randbytes(1),
                rng.randbytes(4),
                other[rng.randrange(len(other)) :][:40],
                rng.choice([b"\xdd", b"\xdf", b"\xc9", b"\xdb"]) + b"\x7f\xff\xff\xff",
                rng.choice([b"\x91", b"\x92\xc7\0\0", b"\x81\xa0"]) * rng.choice([9, 400, 5000]),
            ]
        )
        data[start : start + rng.choice([0, 1, len(patch)])] = patch
    return bytes(data)


def damage_tree(rng, data, seeds):
    """Keep the MessagePack well formed, so that the damage reaches the builders."""

    def change(node):
        if type(node) is tuple:
            code, payload = node
            if payload and rng.random() < 0.7:
                return code, packb(change(unpackb(payload)))
            return rng.randrange(52) if not payload else rng.randrange(99, 106), payload
        if type(node) is list and node and rng.random() < 0.9:
            place = rng.randrange(len(node))
            node[place : place + 1] = [change(node[place])] * rng.choice([0, 1, 1, 1, 1, 2])
            return node
        return rng.choice(EDGES) if rng.random() < 0.7 else read(rng.choice(seeds))

    def read(data):
        return unpackb(data, ext_hook=lambda *marker: marker)

    def markers(node):
        if type(node) is dict:
            return {key: markers(item) for key, item in node.items()}
        if type(node) is list:
            return list(map(markers, node))
        return Ext(*node) if type(node) is tuple else node

    return packb(markers(change(read(data))))


def attempt(read, data):
    try:
        return True, read(data)
    except StorageError as error:
        if isinstance(error.__cause__, MemoryError):
            raise error.__cause__ from None
        return False, None


def try_one(codec, data):
    attempt(describe, data)
    loaded, value = attempt(codec.decode, data)
    if not loaded:
        return "refused"
    try:
        saved = codec.encode(value, "fuzz")
    except UnsavableValueError:
        return "loaded, but not savable"
    if codec.encode(codec.decode(saved), "fuzz") != saved:
        raise AssertionError("the value changed when it was saved and loaded again")
    return "loaded"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    codec, rng = Codec(), random.Random(args.seed)
    seeds, outcomes, findings = corpus(codec), Counter(), {}
    warnings.simplefilter("ignore")
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    modules = set(sys.modules)
    end = time.monotonic() + args.seconds
    while time.monotonic() < end:
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        for _ in range(100):
            data = rng.choice([damage_bytes, damage_tree])(rng, rng.choice(seeds), seeds)
            started = time.process_time()
            try:
                outcomes[try_one(codec, data)] += 1
            except Exception as error:
                findings.setdefault(f"{error!r:.90}", data)
            if time.process_time() - started > SLOW_SECONDS:
                findings.setdefault("slow", data)
    faulthandler.cancel_dump_traceback_later()
    for name in sys.modules.keys() - modules:
        if name.partition(".")[0] not in TABLE_PACKAGES | {"unicodedata"}:
            findings[f"imported {name}"] = b""
    print(f"{outcomes.total():,} inputs: {dict(outcomes)}; {len(findings)} findings")
    for finding, data in findings.items():
        print(f"{finding}: {data[:200]!r}")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
