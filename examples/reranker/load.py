"""Sends server.py seeded requests of varying shape from four clients.

    python examples/reranker/load.py

The number of documents in a request and their length are independent and log-normal: most
requests are small, and a few are over ten times the median. Equal digests mean equal scores, bit
for bit.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import random
import socket
import struct
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

CLIENTS = 4
REQUESTS = 200
PATIENCE_SECONDS = 300
START_UP_SECONDS = 120
# Each of these is one token.
PROSE = """the a of in and to is for with on how what why when river city market water energy
history music school health price engine garden winter bridge language island doctor railway
recipe planet museum forest battery contract election harvest library mountain protein signal
grows needs makes carries follows opens changes old small public northern early common"""
WORDS = PROSE.split()
# The server is local, whatever proxy the environment names.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class LogNormal(NamedTuple):
    median: int
    sigma: float
    most: int

    def draw(self, chance: random.Random) -> int:
        value = chance.lognormvariate(math.log(self.median), self.sigma)
        return min(max(round(value), 1), self.most)


DOCUMENTS = LogNormal(median=4, sigma=0.9, most=64)
DOCUMENT_WORDS = LogNormal(median=50, sigma=0.8, most=500)


class Request(NamedTuple):
    query: str
    documents: list[str]


def text(chance: random.Random, fewest_words: int, most_words: int) -> str:
    return " ".join(chance.choices(WORDS, k=chance.randint(fewest_words, most_words)))


def random_request(chance: random.Random) -> Request:
    """Documents that were retrieved together are of similar length."""
    count, words = DOCUMENTS.draw(chance), DOCUMENT_WORDS.draw(chance)
    return Request(text(chance, 3, 12), [text(chance, words // 2, words) for _ in range(count)])


def workload(count: int = REQUESTS, seed: int = 0) -> list[Request]:
    chance = random.Random(seed)
    return [random_request(chance) for _ in range(count)]


def rerank(url: str, request: Request) -> list[float]:
    body = json.dumps(request._asdict()).encode()
    with DIRECT.open(f"{url}/rerank", body, PATIENCE_SECONDS) as response:
        return list(json.load(response)["scores"])


def send(url: str, requests: list[Request]) -> str:
    """Returns a digest of all the scores."""
    with ThreadPoolExecutor(CLIENTS) as clients:
        answers = clients.map(lambda request: rerank(url, request), requests)
        scores = [score for answer in answers for score in answer]
    return hashlib.sha256(struct.pack(f"<{len(scores)}d", *scores)).hexdigest()[:16]


def describe(requests: list[Request]) -> str:
    counts = [len(request.documents) for request in requests]
    lengths = [max(len(each.split()) for each in request.documents) for request in requests]
    documents, words = (f"{min(n)} to {max(n)} (median {median(n):g})" for n in (counts, lengths))
    return f"{len(requests)} requests of {documents} documents, the longest of {words} words"


def await_server(port: int) -> None:
    """It listens once it has loaded its model. If it never does, the first request says so."""
    for second in range(START_UP_SECONDS):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        if second == 0:
            print(f"waiting for a server on port {port}", file=sys.stderr)
        time.sleep(1)


def positive(argument: str) -> int:
    if int(argument) < 1:
        raise ValueError(argument)
    return int(argument)


def main() -> None:
    parser = argparse.ArgumentParser(description="Sends server.py requests of varying shape.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--requests", type=positive, default=REQUESTS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    url, requests = f"http://127.0.0.1:{options.port}", workload(options.requests, options.seed)
    print(describe(requests), flush=True)
    await_server(options.port)
    start = time.monotonic()
    try:
        digest = send(url, requests)
    except OSError as error:
        sys.exit(f"a request to {url} failed: {error}")
    print(f"answered in {time.monotonic() - start:.1f} s; digest of the scores: {digest}")


if __name__ == "__main__":
    main()
