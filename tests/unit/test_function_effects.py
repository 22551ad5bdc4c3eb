"""What reading a function's code tells of what no sample shows: rare effects, draws, and hidden state."""

import collections
import csv
import functools
import gzip
import hashlib
import http.client
import io
import itertools
import json
import logging
import os
import random
import re
import runpy
import secrets
import sqlite3
import subprocess
import sys
import threading
import time
import types
import urllib.parse
import urllib.request
import uuid
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep as nap

import numpy as np
import pytest
import requests

from pyflink_panda.analysis.traits import read_traits
from pyflink_panda.core.traits import Access

URL, QUERY, MISSING = "http://127.0.0.1:1/", "SELECT name FROM users WHERE id = ?", object()
WORDS = re.compile(r"\w+")


def traits_of(function):
    if not isinstance(function, type):
        return read_traits([function])
    instance = function()
    return read_traits(
        [instance.map], [getattr(instance, x) for x in ("open", "close") if hasattr(instance, x)]
    )


def rejects(line):
    if not line.isdigit():
        with Path("rejects").open("w") as file:
            file.write(line)


def appends(line):
    with Path("log").open("a") as file:
        file.write(line)


def appends_below_a_header(line):
    appends(line if Path("log").exists() else f"header {line}")


def in_a_buffer(frame):
    buffer = io.BytesIO()
    frame.to_parquet(buffer)
    csv.writer(io.StringIO()).writerow(frame)
    return buffer.getvalue(), frame.to_json(orient="records")


def alerts_rarely(n):
    if n % 100_000 == 0:
        urllib.request.urlopen(urllib.request.Request(URL, data=b"alert"))


def get_session():
    return requests.Session()


class Client:
    def open(self, _):
        self.service = http.client.HTTPConnection("127.0.0.1")

    def close(self):
        self.service.close()


class Gets(Client):
    def map(self, n):
        self.service.request("GET", f"/{n}")
        return json.load(self.service.getresponse()).get("name")


class Puts(Client):
    def map(self, n):
        self.service.request("PUT", f"/{n}")


class Database:
    def open(self, _):
        self.db = sqlite3.connect("users.db")
        self.db.execute("pragma synchronous=off")


class Selects(Database):
    def map(self, n):
        return self.db.execute(QUERY, [n]).fetchone()[0].upper()


class Upserts(Database):
    def map(self, n):
        cursor = self.db.cursor()
        cursor.execute("insert or replace into users values (?)", [n])


@pytest.mark.parametrize(
    ("function", "access"),
    [
        (rejects, Access.WRITES),
        (lambda n: n and Path("out").write_text(n), Access.WRITES),
        (lambda frame: frame.to_csv("out.csv"), Access.WRITES),
        (lambda n: subprocess.run(["touch", n]), Access.WRITES),
        (lambda n: np.save("out", n), Access.WRITES),
        (eval("lambda n: open(n, 'w')"), Access.WRITES),
        (alerts_rarely, Access.WRITES),
        (lambda n: requests.post(URL, json=n), Access.WRITES),
        (lambda n: get_session().delete(URL), Access.WRITES),
        (Puts, Access.WRITES),
        (Upserts, Access.WRITES),
        (lambda n: gzip.open("log.gz", "at").write(n), Access.WRITES),  # noqa: SIM115
        (lambda n: zipfile.ZipFile("log.zip", "a").writestr(n, n), Access.WRITES),
        (lambda tree: tree.write("latest.xml"), Access.WRITES),
        (appends_below_a_header, Access.WRITES),
        (appends, Access.APPENDS),
        (lambda frame: frame.to_csv("out.csv", mode="a"), Access.APPENDS),
        (lambda n: requests.get(URL, params=n).json().pop("name"), Access.READS),
        (lambda n: urllib.request.urlopen(URL + n).read(), Access.READS),
        (Gets, Access.READS),
        (Selects, Access.READS),
        (lambda n: pytest.approx(n), Access.UNKNOWN),
        (in_a_buffer, Access.NONE),
        (lambda n: Path(n).open().read() + Path(n).open("rb").read(), Access.NONE),  # noqa: SIM115
        (lambda n: urllib.parse.urlparse(n).geturl().lower(), Access.NONE),
        (lambda n: np.delete(np.insert(n, 0, 1), 2), Access.NONE),
        (lambda n: logging.info(n.replace("a", "b")) or print(n), Access.NONE),
    ],
)
def test_what_a_function_does_outside_its_process(function, access):
    assert traits_of(function).effects.access is access


def test_an_unknown_librarys_write_is_told_by_its_name(tmp_path, monkeypatch):
    library = types.ModuleType("warehouse")
    library.__file__ = str(Path(np.__file__).parent.with_name("warehouse.py"))
    monkeypatch.setitem(sys.modules, "warehouse", library)
    assert traits_of(lambda n: library.Table().upload_row(n)).effects.access is Access.WRITES
    assert traits_of(lambda n: library.Table().look_up(n)).effects.access is Access.UNKNOWN


class MarksTheEnd:
    def map(self, n):
        return n

    def close(self):
        requests.post(URL + "done")


class Truncates(Selects):
    def open(self, _):
        sqlite3.connect("users.db").execute("delete from users")


class Shards:
    def open(self, context):
        self.index = context.get_index_of_this_subtask()

    def map(self, n):
        return self.index


def test_work_for_each_subtask():
    assert [traits_of(x).effects.acts_per_subtask for x in (MarksTheEnd, Truncates, Puts, Upserts)] == [
        1,
        1,
        0,
        0,
    ]
    assert [traits_of(x).reads_subtask for x in (Shards, Gets)] == [True, False]


def running_total():
    total = 0
    while True:
        total += yield total


def numbering():
    codes = collections.defaultdict(lambda: len(codes))
    return codes


@pytest.mark.parametrize(
    ("make", "is_state"),
    [
        (lambda: sqlite3.connect(":memory:"), True),
        (lambda: io.StringIO("a\nb"), True),
        (running_total, True),
        (zlib.compressobj, True),
        (hashlib.sha256, True),
        (lambda: {"next": itertools.cycle("ab").__next__}, True),
        (lambda: collections.defaultdict(itertools.count().__next__), True),
        (numbering, True),
        (lambda: types.SimpleNamespace(inner=[csv.writer(sys.stdout)]), True),
        (lambda: WORDS, False),
        (requests.Session, False),
        (lambda: np.ones(3), False),
        (threading.Lock, False),
        (ThreadPoolExecutor, False),
        (json.JSONDecoder, False),
        (lambda: logging.getLogger("job"), False),
        (lambda: collections.defaultdict(list), False),
        (lambda: functools.lru_cache(abs), False),
        (lambda: sys.stderr, False),
    ],
)
def test_what_cannot_be_seen_inside_is_state(make, is_state):
    held = make()
    assert ("held" in traits_of(lambda _: held).state) is is_state


def test_a_database_on_disk_is_the_same_for_all_copies(tmp_path):
    held = sqlite3.connect(tmp_path / "users.db")
    assert traits_of(lambda _: held).state == ()


class OpensLate:
    file = None

    def map(self, line):
        if self.file is None:
            self.file = Path("codes").open()  # noqa: SIM115
        return self.file.readline()


class Salted:
    def open(self, _):
        self.salt = os.urandom(16)

    def map(self, n):
        return hashlib.sha256(self.salt + n).hexdigest()


class SaltedLate(Salted):
    salt = None

    def open(self, _):
        pass

    def map(self, n):
        if self.salt is None:
            self.salt = secrets.token_bytes()
        return super().map(n)


class Seeded(Salted):
    def open(self, _):
        time.sleep(random.random())
        self.salt = np.random.default_rng(1).bytes(16)


@functools.cache
def token_for(user):
    return uuid.uuid4().hex


@pytest.mark.parametrize(
    ("function", "state"),
    [
        (OpensLate, ("self.file",)),
        (Salted, ("what it draws at random in open",)),
        (SaltedLate, ("what it draws at random on first use",)),
        (lambda user: token_for(user), ("the cache of token_for",)),
        (Seeded, ()),
        (lambda n: (n, uuid.uuid4().hex), ()),
    ],
)
def test_state_that_the_code_tells_before_it_is_made(function, state):
    assert traits_of(function).state == state


def pauses(n):
    nap(1 / 100)
    return n


def pauses_and_calls(n):
    time.sleep(0.01)
    return requests.get(URL).text


def retries(n):
    for _ in range(3):
        try:
            return requests.get(URL).text
        except OSError:
            time.sleep(1)
    return None


def pauses_and_computes(n):
    time.sleep(0.01)
    return n + 1


@pytest.mark.parametrize(
    ("function", "throttles"),
    [
        (pauses, True),
        (lambda n: time.sleep(random.uniform(0, 1)) or n, True),
        (lambda n: [pauses(n)], True),
        (pauses_and_calls, True),
        (retries, False),
        (pauses_and_computes, False),
        (lambda n: n, False),
    ],
)
def test_a_throttle(function, throttles):
    assert traits_of(function).effects.throttles is throttles


def parses_or_tells_why(line):
    try:
        return int(line), None
    except ValueError as error:
        return None, error


class AnyAttribute:
    def __init__(self, fields):
        self.fields = fields

    def __getattr__(self, name):
        return self.fields.get(name)


def new_products(basket):
    found = set()
    for product in basket:
        found.add(product + 8)
    return {"candidates": found - set(basket)}


@pytest.mark.parametrize(
    ("function", "is_stuck"),
    [
        (lambda line: (line, WORDS.search(line)), True),
        (lambda n: n or MISSING, True),
        (parses_or_tells_why, True),
        (lambda line: WORDS.search(line)[0], False),
        (lambda line: (word for word in line), False),
        (lambda n: None, False),
        (lambda row: ("delete", AnyAttribute(row)) if row["is_gone"] else row, True),
        (lambda row: AnyAttribute(row).name, False),
        (new_products, True),
        (lambda line: (line, {len(word) for word in line}), True),
        (lambda line: [frozenset(line)], True),
        (lambda line: (sorted(set(line)), len({*line}), line in {"a", "b"}), False),
    ],
)
def test_results_that_could_not_go_to_another_operator(function, is_stuck):
    assert traits_of(function).emits_unpicklables is is_stuck


def test_the_digest_of_values_follows_the_variables_and_files_that_the_code_names(tmp_path, monkeypatch):
    (tmp_path / "job.py").write_text(
        f"import os\nFOLDER = {str(tmp_path)!r}\n"
        "def read(n): return os.getenv('ROUNDS'), open(os.path.join(FOLDER, 'model')).read()"
    )
    function = runpy.run_path(str(tmp_path / "job.py"))["read"]
    changes = [
        lambda: (tmp_path / "model").write_text("small"),
        lambda: monkeypatch.setenv("ROUNDS", "5"),
        lambda: (tmp_path / "model").write_text("much larger"),
        lambda: monkeypatch.setenv("UNREAD", "1"),
    ]
    digests = [(change(), traits_of(function).values)[1] for change in changes]
    assert len(set(digests[:3])) == 3
    assert digests[3] == digests[2]


class Configured:
    def open(self, context):
        self.rounds = context.get_job_parameter("rounds", "1")


def test_the_digest_of_values_follows_the_job_parameters_of_a_function_that_reads_them():
    def digests(lifecycle):
        return {read_traits([abs], lifecycle, parameters).values for parameters in ("rounds:1", "rounds:9")}

    assert (len(digests([Configured().open])), len(digests([]))) == (2, 1)
