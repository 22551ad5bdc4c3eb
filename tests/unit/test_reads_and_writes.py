"""Ordinary functions that only read what they keep, and others that change it in some roundabout way.

A case is what `open` makes, and what `map` then does. It is judged as in the script, and as in the pilot.
"""

import importlib
import re
import runpy
import textwrap
import types
from pathlib import Path

import pytest

from pyflink_panda.analysis.code.reach import reach
from pyflink_panda.analysis.state.changes import changed_by
from pyflink_panda.analysis.traits import read_traits

HELPERS = """
import array, bisect, collections, configparser, contextlib, copy, dataclasses, datetime, decimal, enum
import functools, hashlib, heapq, hmac, ipaddress, itertools, json, logging, math, operator, os, pickle
import queue, random, re, sqlite3, statistics, string, struct, sys, threading, types, typing, zoneinfo
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pandas as pd, requests
from pyflink.datastream import MapFunction
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler

import pydantic

class Event(pydantic.BaseModel):
    id: int = 0
    tags: list = []
CONFIG = {"limits": {"a": 1}, "tags": ["x"], "name": "job"}
log, MODEL = logging.getLogger("job"), None

def read(table, key): return table.get(key)
def bump(table, key): table[key] = table.get(key, 0) + 1
def tag(record, config): record["tags"] = list(config["tags"]); return record
def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        log.debug("%s %s", args, kwargs)
        return function(*args, **kwargs)
    return wrapper
traced_read, traced_bump, traced_tag = traced(read), traced(bump), traced(tag)
def merge(into, other):
    for key, value in other.items():
        if isinstance(value, dict): merge(into.setdefault(key, {}), value)
        else: into[key] = value
    return into
def flatten(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict): yield from flatten(value, prefix + key)
        else: yield prefix + key, value
@functools.cache
def rates(): return json.loads('{"a": [1]}')
@contextlib.contextmanager
def borrowed(thing): yield thing
@functools.singledispatch
def note(value, table): return value
@note.register
def _(value: int, table): table[value] = 1

class Level(enum.Enum):
    LOW = 1
    def doubled(self): return self.value * 2
@dataclasses.dataclass
class Rule:
    field: str
    allowed: list
    def matches(self, record): return record[self.field] in self.allowed
    def allow(self, value): self.allowed.append(value)
class Point(typing.NamedTuple):
    x: int
    tags: list
class View:
    def __init__(self, table): self.table, self.hits = table, []
    def find(self, key): self.hits.append(key); return self.table.get(key)
    def put(self, key): self.table[key] = 1
class Lookup:
    def __init__(self): self.__rows = {"a": [1]}
    def __call__(self, key): return self.__rows.get(key)
    def __getitem__(self, key): return self.__rows[key]
    @property
    def rows(self): return self.__rows
class Child(View):
    def put(self, key): super().put(key)
class Tally:
    n = 0
    def __call__(self, value=None): self.n += 1
    def __iadd__(self, more): self.n += more; return self
class Registry:
    names = []
    @classmethod
    def enter(cls, name): cls.names.append(name)
    @staticmethod
    def clean(name): return name.strip()
"""
TABLE, ROWS = "self.t = {'a': {'n': [1]}}", "self.t = [[1], [2]]"
FRAME, GRID = "self.t = pd.DataFrame({'a': [1], 'b': [2]})", "self.t = np.ones((2, 2))"

SAFE = [
    (ROWS, "return e.generator.choice(self.t), random.Random(e).sample(self.t, 1)"),
    ("self.t = {'a': Rule('a', [])}", "return [k.upper() for k in sorted(self.t)], list(self.t)[0].strip()"),
    ("self.t = {'a': [], 'b': datetime.date.min}", "return self.t[e].strftime('%Y')"),
    ("self.t = {'a': [1]}", "out = dict.fromkeys(self.t, 0); out[e] += 1; return out"),
    ("self.t = {'a': Rule('a', [])}", "rule = dataclasses.replace(self.t[e], field=e); rule.field = 1"),
    (TABLE, "from pyflink.common import Row; row = Row(a=self.t[e], b=[]); row.b.append(1); return row"),
    (TABLE, "assert e in self.t, self.t; return str(self.t[e]), isinstance(self.t[e], dict), not self.t"),
    ("super().open(c); self.t = {'a': int, 'b': json.loads}", "return self.t[e](e), vars(self).get(e)"),
    (FRAME, "return self.t['a'].value_counts().idxmax(), [row.a for row in self.t.itertuples()]"),
    ("pass", "global MODEL\nif MODEL is None: MODEL = LinearRegression()\nreturn MODEL.predict(e)"),
    (ROWS, "best = []\nfor row in self.t: heapq.heappush(best, (e, row))\nreturn heapq.heappop(best)"),
    (ROWS, "rows = list(self.t); random.shuffle(rows); return rows"),
    ("pass", "return CONFIG['limits'].get(e['k'], 0) + len(CONFIG['tags'])"),
    ("pass", "return {**CONFIG, **e}"),
    ("pass", "out = CONFIG | e; out['x'] = 1; return out"),
    ("pass", "out = dict(CONFIG); out.update(e); out.pop('name'); return out"),
    ("pass", "out = copy.deepcopy(CONFIG); out['tags'].append(e); return out"),
    ("pass", "out = json.loads(json.dumps(CONFIG)); out['limits']['b'] = 2; return out"),
    ("pass", "return merge(copy.deepcopy(CONFIG), e)"),
    ("pass", "out = {'config': CONFIG, 'notes': []}; out['notes'].append(e); return out"),
    ("pass", "tags = CONFIG['tags'] + [e]; tags.sort(); return tags"),
    ("pass", "tags = CONFIG['tags'][:]; tags += [e]; return tags"),
    ("pass", "return dict(flatten(CONFIG))"),
    ("pass", "return traced_tag(e, CONFIG)"),
    ("pass", "return f\"{CONFIG['name']}: {CONFIG}\" + '%(name)s' % CONFIG + '{name}'.format(**CONFIG)"),
    ("pass", "return ', '.join(CONFIG['tags']), CONFIG['name'].upper().split()"),
    ("pass", "e['tags'] = CONFIG['tags']; e['seen'] = True; return e"),
    ("pass", "return rates()['a'][0] * Level.LOW.doubled(), Level(e).name, Registry.clean(e)"),
    ("pass", "print(CONFIG, file=sys.stderr); sys.stderr.write(e); return os.environ.get('A')"),
    ("pass", "log.info('%s', CONFIG, extra=CONFIG); raise ValueError(CONFIG)"),
    ("pass", "return random.choice(CONFIG['tags']), random.sample(CONFIG['tags'], 1)"),
    ("pass", "counts = collections.defaultdict(list); counts[e].append(CONFIG); return len(counts)"),
    ("pass", "n = 0\ndef step():\n    nonlocal n\n    n += 1\nstep(); return n"),
    (TABLE, "return e, self.t[e['k']]"),
    (TABLE, "return [k for k, v in self.t.items() if e in v['n']]"),
    (TABLE, "return sorted(self.t.values(), key=lambda v: len(v['n']))[0], max(self.t, key=self.t.get)"),
    (TABLE, "return read(self.t, e), traced_read(self.t, key=e)"),
    (TABLE, "return View(self.t).find(e)"),
    (TABLE, "row = dict(self.t.get(e, {})); row['x'] = 1; return row"),
    (TABLE, "row = self.t[e].copy(); del row['n']; return row"),
    (TABLE, "out = []\nfor k in self.t: out.append(self.t[k])\nout.reverse(); return out"),
    (TABLE, "with borrowed(self.t) as t: return t.get(e)"),
    (TABLE, "return {'r': read}[e](self.t, e)"),
    (TABLE, "match self.t.get(e):\n    case {'n': [first, *_]}: return first"),
    (ROWS, "return [a + b for (a,), b in zip(self.t, e)], list(itertools.chain(*self.t))"),
    (ROWS, "for i, row in enumerate(self.t): e[i] = sum(row)"),
    (ROWS, "for row, mine in zip(self.t, e): mine.extend(row)"),
    ("self.t = {'a', 'b'}", "found = self.t & set(e); found.add(1); return found, self.t.isdisjoint(e)"),
    ("self.t = [1.0, 2.0]", "return bisect.bisect(self.t, e), heapq.nlargest(1, self.t), math.fsum(self.t)"),
    ("self.t = [1.0, 2.0]", "total = self.t[0]; total += e; return statistics.mean(self.t)"),
    ("self.t = collections.Counter('aab')", "return self.t[e], len(self.t), self.t.most_common(1)"),
    ("self.t = collections.defaultdict(int); self.t['a'] += 1", "return self.t[e]"),
    ("self.t = collections.defaultdict(list)", "return e in self.t and self.t.get(e)"),
    ('self.t = json.loads(\'{"a": "b"}\')', "return self.t.get(e, '').lower(), list(self.t.items())"),
    ("self.t = functools.partial(read, {})", "return self.t(e)"),
    ("self.t = [Rule('a', [1])]", "return [dataclasses.asdict(r) for r in self.t if r.matches(e)]"),
    ("self.t = Point(1, [])", "return self.t.x, self.t._replace(x=e), self.t._asdict()"),
    ("self.t = Lookup()", "return self.t(e), self.t[e], len(self.t.rows)"),
    ("self.t = types.SimpleNamespace(a=[1])", "return getattr(self.t, e, None), self.t.a[0]"),
    ("self.t = [str.strip, lambda s: s[:3]]", "for step in self.t: e = step(e)\nreturn e"),
    ("self.t = operator.itemgetter('name')", "return self.t(e), self.t(CONFIG)"),
    (FRAME, "return self.t.loc[e, 'a'], self.t.at[e, 'b'], self.t.a.mean(), self.t.iloc[0].to_dict()"),
    (FRAME, "rows = self.t[self.t.a > e]; rows['c'] = 1; return rows.set_index('a').sort_values('b')"),
    (FRAME, "out = e.merge(self.t, on='a'); out['c'] = 1; out.dropna(inplace=True); return out"),
    (FRAME, "out = self.t.copy(); out.loc[0, 'a'] = e; return pd.concat([self.t, out])"),
    (GRID, "x = self.t @ np.array(e); x += 1; x[0] = 0; return np.linalg.norm(self.t - x).item()"),
    (GRID, "x = self.t.copy(); x.sort(); return self.t.T.dot(e), self.t[0, 1], np.argsort(self.t[:, 0])"),
    ("self.t = LinearRegression().fit([[0], [1]], [0, 1])", "return self.t.predict([e])[0], self.t.coef_[0]"),
    ("self.t = pickle.loads(pickle.dumps(StandardScaler()))", "return self.t.transform([e]).tolist()"),
    ("self.t = [re.compile('a')]", "return [p.sub(lambda m: m.group().upper(), e) for p in self.t]"),
    ("self.t = requests.Session()", "r = self.t.get(e, params=CONFIG).json(); r['x'] = 1; return r"),
    ("self.t = decimal.Decimal('0.01')", "x = self.t; x += 1; return decimal.Decimal(e).quantize(self.t)"),
    ("self.t = datetime.datetime(2020, 1, 1)", "return (self.t + e).replace(day=1).isoformat()"),
    ("self.t = [ipaddress.ip_network('10.0.0.0/8')]", "return any(e in net for net in self.t)"),
    (
        "self.t = string.Template('$name'); self.s = struct.Struct('i')",
        "return self.t.substitute(CONFIG), self.s.pack(e)",
    ),
    ("self.t = hmac.new(b'k', digestmod='sha1')", "h = self.t.copy(); h.update(e); return h.hexdigest()"),
    ("self.t = logging.getLogger('a')", "self.t.warning('%s', e); return self.t.isEnabledFor(10)"),
    ("self.t = threading.Lock()", "with self.t: return e"),
    ("self.t = threading.Semaphore()", "self.t.acquire()\ntry: return e\nfinally: self.t.release()"),
    (
        "self.t = ThreadPoolExecutor()",
        "return self.t.submit(tag, e, CONFIG).result(), list(self.t.map(len, e))",
    ),
    ("self.t = configparser.ConfigParser()", "return self.t.getint('a', e, fallback=0), self.t['a'][e]"),
    ("self.t = None", "if self.t is None: self.t = json.loads('{}')\nreturn self.t.get(e)"),
    (
        "self.t = threading.local()",
        "if not hasattr(self.t, 's'): self.t.s = requests.Session()\nreturn self.t.s.get(e)",
    ),
    ("self.t = functools.lru_cache(9)(lambda k: CONFIG.get(k))", "return self.t(e)"),
    (
        "pass",
        "import difflib; from math import fsum; return difflib.get_close_matches(e, CONFIG['tags']), fsum(e)",
    ),
    ("with contextlib.nullcontext(['a']) as self.f: self.t = set(self.f)", "return e in self.t"),
]

UNSAFE = [
    (ROWS, "random.Random(e).choice(self.t).append(e)"),
    ("self.t = collections.defaultdict(int)", "return self.t[e], sorted(self.t)"),
    ("self.t = collections.defaultdict(int)", "self.t[e]; return self.t"),
    ("self.t = dict.fromkeys('ab', [])", "self.t[e].append(1)"),
    ("self.t = {'a': Rule('a', [])}", "dataclasses.replace(self.t[e], field=e).allow(e)"),
    ("self.t = {Tally(): 1}", "for tally in self.t: tally.n += 1"),
    ("pass", "out = {**CONFIG}; out['tags'].append(e)"),
    ("pass", "out = CONFIG | e; out['limits']['b'] = 1"),
    ("pass", "out = copy.copy(CONFIG); out['tags'] += [e]"),
    ("pass", "return merge(CONFIG.copy(), e)"),
    ("pass", "out = {}; out.update(CONFIG); out['tags'].clear()"),
    ("pass", "e['tags'] = CONFIG['tags']; e['tags'].append(1)"),
    ("pass", "e.get('tags', CONFIG['tags']).append(1)"),
    ("pass", "e.setdefault('tags', CONFIG['tags']).append(1)"),
    ("pass", "(e or CONFIG)['n'] = 1"),
    ("pass", "rates()['a'].append(e)"),
    ("pass", "Registry.enter(e)"),
    ("pass", "Registry().names.append(e)"),
    ("pass", "os.environ['LAST'] = e"),
    ("pass", "read.calls = e"),
    ("pass", "globals()['LAST'] = e"),
    ("pass", "self.__dict__['last'] = e"),
    ("pass", "vars(self).update(last=e)"),
    ("pass", "setattr(self, e, 1)"),
    ("pass", "object.__setattr__(self, 'last', e)"),
    ("pass", "type(self).last = e"),
    ("pass", "collections.ChainMap(CONFIG, e)['x'] = 1"),
    (TABLE, "traced_bump(key=e, table=self.t)"),
    (TABLE, "arguments = (self.t, e); bump(*arguments)"),
    (TABLE, "bump(**{'table': self.t, 'key': e})"),
    (TABLE, "[read, bump][e](self.t, e)"),
    (TABLE, "functools.partial(bump, self.t)(e)"),
    (TABLE, "Child(self.t).put(e)"),
    (TABLE, "Rule('a', self.t['a']['n']).allow(e)"),
    (TABLE, "Point(1, self.t['a']['n']).tags.append(e)"),
    (TABLE, "types.SimpleNamespace(t=self.t).t[e] = 1"),
    (TABLE, "with borrowed(self.t) as t: t[e] = 1"),
    (TABLE, "note(e, self.t)"),
    (TABLE, "for _, value in flatten(self.t): value.append(e)"),
    (TABLE, "dict.update(self.t, e)"),
    (TABLE, "operator.setitem(self.t, e, 1)"),
    (TABLE, "operator.itemgetter('a')(self.t)[e] = 1"),
    (TABLE, "operator.methodcaller('pop', e)(self.t)"),
    (TABLE, "getattr(self.t, e)('a')"),
    (TABLE, "e.write_into(self.t)"),
    (TABLE, "functools.reduce(lambda t, k: t.setdefault(k, {}), e, self.t)"),
    (TABLE, "node = self.t\nfor k in e: node = node[k]\nnode.clear()"),
    (TABLE, "t = {}\ntry: t = self.t; int(e); t = {}\nexcept ValueError: t[e] = 1"),
    (TABLE, "def inner(): t[e] = 1\nt = self.t; inner()"),
    (TABLE, "match self.t:\n    case {'a': {'n': found}}: found.append(e)"),
    (TABLE, "if (row := self.t.get(e)): row['x'] = 1"),
    (TABLE, "dict(self.t.items())['a']['x'] = 1"),
    (TABLE, "{k: v for k, v in self.t.items()}['a']['x'] = 1"),
    (ROWS, "first, *_ = self.t; first.append(e)"),
    (ROWS, "self.t[:1][0].append(e)"),
    (ROWS, "(self.t + [])[0].append(e)"),
    (ROWS, "for row, x in zip(self.t, e): row.append(x)"),
    (ROWS, "for row in itertools.chain(self.t, e): row.append(1)"),
    (ROWS, "list(map(lambda row: row.pop(), self.t))"),
    (ROWS, "list(map(self.t.append, e))"),
    (ROWS, "random.choice(self.t).append(e)"),
    (ROWS, "random.shuffle(self.t)"),
    (ROWS, "bisect.insort(self.t, e)"),
    (ROWS, "t = self.t; t *= 2"),
    (ROWS, "ThreadPoolExecutor().submit(self.t.append, e)"),
    (ROWS, "threading.Thread(target=bump, args=(self.t, e)).start()"),
    ("self.t = collections.defaultdict(int)", "return self.t[e], len(self.t)"),
    ("self.t = collections.OrderedDict(a=1)", "self.t.move_to_end(e)"),
    ("self.t = bytearray(4)", "struct.pack_into('i', self.t, 0, e)"),
    ("self.t = bytearray(4)", "memoryview(self.t)[0] = e"),
    ("self.t = array.array('i')", "self.t.frombytes(e)"),
    ("self.t = queue.LifoQueue()", "return self.t.get()"),
    ("self.t = random.Random(1)", "return self.t.betavariate(1, 2)"),
    ("self.t = np.random.RandomState(1)", "return self.t.poisson()"),
    ("self.t = np.random.default_rng(1)", "return e.sample(1, random_state=self.t)"),
    ("self.t = threading.Lock()", "return self.t.acquire(blocking=False)"),
    ("self.t = threading.local()", "self.t.last = e"),
    ("self.t = ET.Element('a')", "ET.SubElement(self.t, e)"),
    ("self.t = ET.fromstring('<a><b/></a>')", "self.t.find('b').text = e"),
    ("self.t = Lookup()", "self.t.rows[e] = 1"),
    ("self.t = Lookup()", "self.t['a'].append(e)"),
    ("self.t = Tally()", "return sorted(e, key=self.t)"),
    ("self.t = Tally()", "t = self.t; t += 1"),
    ("self.t = json.JSONDecoder(object_hook=Tally())", "return self.t.decode(e)"),
    ("self.t = requests.Session()", "self.t.headers['Last'] = e"),
    ("self.t = requests.Session()", "self.t.headers.update(e)"),
    ("self.t = StandardScaler()", "self.t.partial_fit(e)"),
    (FRAME, "self.t.insert(0, e, 1)"),
    (FRAME, "self.t.values[0, 0] = e"),
    (GRID, "self.t.reshape(-1)[0] = e"),
    (GRID, "np.asarray(self.t)[0] = e"),
    (GRID, "np.maximum(self.t, e, self.t)"),
    (GRID, "np.random.shuffle(self.t)"),
    (GRID, "top = self.t[:1]; top += e"),
]


@pytest.fixture
def written(tmp_path):
    def function(opening, mapping):
        opening, mapping = (textwrap.indent(each, " " * 8) for each in (opening, mapping))
        path = tmp_path / "job.py"
        methods = f"    def open(self, c):\n{opening}\n    def map(self, e):\n{mapping}\n"
        path.write_text(f"{HELPERS}\nclass F(MapFunction):\n{methods}")
        return runpy.run_path(str(path))["F"]()

    return function


def states(function):
    in_the_script = read_traits([function.map], [function.open])
    function.open(None)
    return [*in_the_script.state], changed_by(reach([function.map]))


@pytest.mark.parametrize(("opening", "mapping"), SAFE)
def test_a_function_that_only_reads_has_no_state(written, opening, mapping):
    assert states(written(opening, mapping)) == ([], [])


@pytest.mark.parametrize(("opening", "mapping"), UNSAFE)
def test_a_function_that_may_change_what_it_keeps_has_state(written, opening, mapping):
    found = states(written(opening, mapping))
    assert all(found)
    assert not any("too large" in label for labels in found for label in labels)


TAGGED = "pd.DataFrame({'n': [1], 'tags': [['a']]})"


@pytest.mark.parametrize(
    ("made", "mapping", "is_changed"),
    [
        ("Event()", "out = self.t.model_copy(update={'id': e}); out.tags.append(e)", True),
        ("Event()", "copy.copy(self.t.model_copy()).tags.append(e)", True),
        ("Event()", "out = self.t.model_copy(update={'id': e}); out.id = 2; return out.model_dump()", False),
        ("Event()", "self.t.model_copy(deep=True).tags.append(e)", False),
        (TAGGED, "row = self.t.loc[e].to_dict(); row['tags'].append(e)", True),
        (TAGGED, "self.t.copy().to_dict('records')[0]['tags'].append(e)", True),
        (TAGGED, "for row in pd.concat([self.t]).itertuples(): row.tags.append(e)", True),
        (f"{TAGGED}.to_numpy()", "self.t.tolist()[0][1].append(e)", True),
        (TAGGED, "row = self.t.loc[e].to_dict(); row['tags'] = [*row['tags'], e]; return row", False),
        (TAGGED, "return self.t[self.t.n > e].sort_values('n').head(1).tags.iloc[0]", False),
        ("pd.DataFrame({'n': [1], 's': ['a']})", "self.t.to_dict('records')[0]['n'] = e", False),
    ],
)
def test_a_librarys_shallow_copy_shares_what_the_original_holds(written, made, mapping, is_changed):
    _, in_the_pilot = states(written(f"self.t = {made}", mapping))
    assert bool(in_the_pilot) is is_changed


@pytest.mark.parametrize(
    ("opening", "mapping", "state"),
    [
        ("self.n = c.get_metrics_group().add_group('a').counter('n')", "self.n.inc()", ()),
        ("self.n = c.get_metrics_group().counter('n')", "return self.n.get_count()", ("self.n",)),
        ("self.s = c.get_map_state(1)", "self.s[e] = 1; self.s.remove(e); self.s.get(e).append(1)", ()),
        ("self.s = {k: c.get_state(k) for k in 'ab'}", "self.s[e].update(1); self.s[e].clear()", ()),
        ("self.s = c.get_map_state(1)", "self.s[e].append(1); self.s[e].n = 1; del self.s[e]", ()),
        ("self.s = c.get_state(1); self.t = []", "self.s.update(self.t); self.s.value().pop()", ("self.t",)),
        ("self.s = c.get_state(1)", "x = self.s.value() or {}; x[e] = 1; self.s.update(x)", ()),
        ("self.s = c.get_state(1); self.t = {}", "x = self.s.value() or self.t; x[e] = 1", ("self.t",)),
    ],
)
def test_flinks_state_and_metrics_may_be_written(written, opening, mapping, state):
    function = written(opening, mapping)
    assert read_traits([function.map], [function.open]).state == state


@pytest.mark.parametrize(
    "module", ["advertising", "costly", "emulated", "fraud", "profiles", "sensors", "text"]
)
@pytest.mark.long
def test_of_the_benchmarks_functions_only_the_serial_stages_have_state(module, monkeypatch):
    for folder in ("benchmarks", "examples"):
        monkeypatch.syspath_prepend(Path(__file__).parents[2] / folder)
    members = vars(importlib.import_module(f"applications.{module}"))
    members = members | vars(members.get("tweets", types))
    stateful = set()
    for name, member in members.items():
        if name in ("parse", "parse_plug", "parse_sensor", "as_a_line", "assess", "split", "clean", "label"):
            stateful |= {name} if read_traits([member]).state else set()
        elif isinstance(member, type) and member.__module__.split(".")[0] != "pyflink":
            own = [each for each in vars(member) if re.match("map|process|on_timer|add|merge", each)]
            function = member(1) if name == "Enrich" else member() if own else None
            lifecycle = [function.open] if "open" in vars(member) else []
            stateful |= {name} if read_traits([getattr(function, x) for x in own], lifecycle).state else set()
    assert stateful == members.keys() & {"RunningBaseline", "RunningTotal"}


class Collects:
    def __init__(self, makes_a_copy):
        self.empty = []
        self.start = self.empty.copy if makes_a_copy else lambda: self.empty

    def create_accumulator(self):
        return self.start()

    def add(self, value, accumulator):
        accumulator.append(value)
        return accumulator


@pytest.mark.parametrize("makes_a_copy", [True, False])
def test_an_accumulator_is_state_only_if_every_window_gets_the_same_one(makes_a_copy):
    function = Collects(makes_a_copy)
    assert bool(read_traits([function.add, function.create_accumulator]).state) is not makes_a_copy
