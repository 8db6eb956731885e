"""Seeded text that neither repeats nor is noise."""

import random
import string

_random = random.Random(0)
WORDS = ["".join(_random.choices(string.ascii_lowercase, k=2 + n % 8)) for n in range(3000)]


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def record(number):
    return {"id": number, "title": prose(number, 6), "score": number / 7, "tags": ["new", "web"]}
