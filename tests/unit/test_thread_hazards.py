"""What the copies of a function share in one process, each hazard beside its nearest safe twin."""

import sys
import textwrap
from dataclasses import replace
from types import ModuleType

import cloudpickle
import pytest
from graphs import context, function, keyed, line, planned, report, sink, source

from jax_model.workload import Workers
from pyflink_panda.analysis.traits import read_traits
from pyflink_panda.core.traits import HazardKind, ThreadHazard, Traits
from pyflink_panda.guard import sharing
from pyflink_panda.guard.batches import objections_to_other_bundles
from pyflink_panda.guard.limits import Concern

IMPORTS = """
import collections, contextlib, functools, html.parser, http.client, json, locale, logging, os, pprint, re
import signal, socket, sqlite3, sys, tempfile, threading, time, urllib.request, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy, redis, requests, urllib3
"""
UNSAFE, LIFECYCLE, WHOLE_PROCESS, RACE, UNPROVEN = HazardKind
CONNECTION = "http.client.HTTPConnection('127.0.0.1')"
ASK = "request('GET', r)"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Runs some code as the script, or as a module that the script imports, and gives its variables."""

    def run(code, name="__main__"):
        module, file = ModuleType(name), tmp_path / f"{name}.py"
        file.write_text(IMPORTS + textwrap.dedent(code))
        module.__file__ = str(file)
        if name != "__main__":
            monkeypatch.setitem(sys.modules, name, module)
        exec(compile(file.read_text(), str(file), "exec"), vars(module))
        return module

    return run


def a_class(top="", body="return r", opening="pass", closing="pass", member="pass"):
    methods = {"open(self, context)": opening, "close(self)": closing, "map(self, r)": body}
    written = "".join(f"  def {head}:\n{textwrap.indent(code, '    ')}\n" for head, code in methods.items())
    return f"{top}\nclass F:\n  {member}\n{written}"


def traits_of(module):
    if hasattr(module, "f"):
        return read_traits([module.f])
    instance = module.F()
    return read_traits([instance.map], [instance.open, instance.close])


@pytest.mark.parametrize(
    ("code", "is_shared"),
    [
        ("C = made()\ndef f(r): return use(C)", False),
        ("def f(r, c=made()): return use(c)", False),
        ("def outer(c): return lambda r: use(c)\nf = outer(made())", False),
        ("class F:\n def __init__(s): s.c = made()\n def __call__(s, r): return use(s.c)\nf = F()", False),
        ("class F:\n c = made()\n def __call__(s, r): return use(s.c)\nf = F()", True),
        ("C = made()\nclass F:\n def __call__(s, r): return use(C)\nf = F()", True),
        ("C = made()\ndef g(): return use(C)\nclass F:\n def __call__(s, r): return g()\nf = F()", True),
        ("class F:\n def __call__(s, r, c=made()): return use(c)\nf = F()", True),
        ("C = made()\nclass G:\n def g(s): return use(C)\ndef f(r): return G().g()", True),
        ("C = made()\nclass G:\n def g(s): return 1\ndef f(r): return G().g() and use(C)", False),
        ("C = made()\nclass F:\n def m(s, r): return use(C)\nf = F().m", False),
        ("C = made()\nclass F:\n def g(s): return use(C)\n def m(s, r): return s.g()\nf = F().m", True),
        ("C = made()\nclass F:\n def m(s, r): return use(C) if r else s.m(1)\nf = F().m", True),
    ],
)
def test_the_analysis_agrees_with_unpickling_on_what_is_shared(load, code, is_shared):
    helpers = f"def made(): return {CONNECTION}\ndef use(c):\n c.set_debuglevel(0)\n return c\n"
    payload = cloudpickle.dumps(load(helpers + code).f)
    one, other = cloudpickle.loads(payload), cloudpickle.loads(payload)
    assert (one(0) is other(0)) is is_shared
    hazards = read_traits([other], pickled_bound=[other]).thread_hazards
    assert [each.kind for each in hazards] == ([UNSAFE] if is_shared else [])


LOCKED = f"C, LOCK = {CONNECTION}, threading.Lock()"
LAZY = "global M\nif M is None:\n  M = json.load(open('m'))\nreturn M[r]"
CACHED = "@functools.lru_cache\ndef client(): return {}"
SAFE = {
    "a client made in open": a_class(
        opening=f"self.c = {CONNECTION}", body=f"self.c.{ASK}", closing="self.c.close()"
    ),
    "a database opened in open": a_class(
        opening="self.c = sqlite3.connect('a')", body="self.c.execute('select 1')"
    ),
    "a model loaded in open": a_class(
        opening="import joblib\nself.m = joblib.load('m')", body="return self.m.predict(r)"
    ),
    "an unknown client made in open": a_class(
        opening="import acme\nself.m = acme.make()", body="return self.m.get(r)"
    ),
    "a load of its own on first use": a_class(
        member="m = None", body="if self.m is None:\n  self.m = json.load(open('m'))\nreturn self.m[r]"
    ),
    "a connection for each call": a_class(body=f"c = {CONNECTION}\nc.{ASK}\nc.close()"),
    "requests.get": "def f(r): return requests.get(os.environ['URL'] + r, timeout=1).json()",
    "a session": a_class("S = requests.Session()", "return S.get(r, headers=S.headers).json()"),
    "a cached session": a_class(CACHED.format("requests.Session()"), "return client().get(r)"),
    "a pool": a_class("P = urllib3.PoolManager()", f"return P.{ASK}"),
    "redis": a_class("R = redis.Redis()", "return R.get(r)"),
    "urlopen": "def f(r):\n  with urllib.request.urlopen(r) as answer: return json.load(answer)",
    "a cached lookup": a_class(
        CACHED.format("json.loads(urllib.request.urlopen('a').read())"), "return client().get('a')"
    ),
    "a cached row": a_class(
        CACHED.format("sqlite3.connect('a').execute('select 1').fetchone()"), "return client()[0]"
    ),
    "sleep": "def f(r):\n  time.sleep(0.1)\n  return r",
    "a table": a_class("T = {'a': [{'b': 1}]}", "return [x.get('b') for x in T.get(r, [])], sorted(T)"),
    "an array": a_class("W = numpy.ones((2, 2))", "return numpy.dot(W, r) + W.T.sum()"),
    "a logger and a pattern": a_class(
        "L, P = logging.getLogger('a'), re.compile('a')", "L.info('%s', P.match(r))"
    ),
    "a memo": a_class("M = {}", "if r not in M:\n  M[r] = requests.get(r).text\nreturn M[r]"),
    "a connection under a lock": a_class(LOCKED, f"with LOCK:\n  C.{ASK}\n  return C.getresponse().read()"),
    "a load under a lock": a_class(
        "M, LOCK = None, threading.Lock()",
        "global M\nwith LOCK:\n  if M is None:\n    M = json.load(open('m'))\nreturn M[r]",
    ),
    "a connection for each thread": a_class(
        "L = threading.local()", f"if not hasattr(L, 'c'):\n  L.c = {CONNECTION}\nL.c.{ASK}"
    ),
    "a fresh temporary file": "def f(r):\n  open(tempfile.mkstemp()[1], 'w').write(r)",
    "printing": "def f(r): print(r); sys.stdout.write(r); pprint.pprint(r); print(r, file=sys.stderr)",
}
HAZARDS = {
    "a connection": (a_class(f"C = {CONNECTION}", f"C.{ASK}"), UNSAFE, "C"),
    "a connection in a dict": (a_class(f"D = dict(a={CONNECTION})", f"D['a'].{ASK}"), UNSAFE, "D"),
    "a connection of the class": (
        a_class(member=f"c = {CONNECTION}", body=f"self.c.{ASK}"),
        UNSAFE,
        "self.c",
    ),
    "a database": (a_class("C = sqlite3.connect(':memory:')", "C.execute('select 1')"), UNSAFE, "C"),
    "a cached connection": (a_class(CACHED.format(CONNECTION), f"client().{ASK}"), UNSAFE, "client"),
    "a cached database": (
        a_class(CACHED.format("sqlite3.connect('a')"), "client().execute('select 1')"),
        UNSAFE,
        "client",
    ),
    "a cached cursor": (
        a_class(CACHED.format("sqlite3.connect('a').cursor()"), "client().execute('select 1')"),
        UNSAFE,
        "client",
    ),
    "a cached socket": (
        a_class(CACHED.format("socket.create_connection(('a', 1))"), "client().send(r)"),
        UNSAFE,
        "client",
    ),
    "a cached unknown": (
        a_class("@functools.cache\ndef client():\n  import acme\n  return acme.Client()", "client().get(r)"),
        UNPROVEN,
        "client",
    ),
    "what a cached unknown makes": (
        a_class(
            "@functools.cache\ndef client():\n  import acme\n  return acme.App().client()", "client().get(r)"
        ),
        UNPROVEN,
        "client",
    ),
    "a memo of connections": (
        a_class("M = {}", f"if r not in M:\n  M[r] = {CONNECTION}\nM[r].{ASK}"),
        UNSAFE,
        "M",
    ),
    "a parser": (a_class("P = html.parser.HTMLParser()", "P.feed(r)"), UNSAFE, "P"),
    "a use outside the lock": (
        a_class(LOCKED, f"with LOCK:\n  C.{ASK}\nreturn C.getresponse()"),
        UNSAFE,
        "C",
    ),
    "a lock of its own": (
        a_class(f"C = {CONNECTION}", f"with self.lock:\n  C.{ASK}", "self.lock = threading.Lock()"),
        UNSAFE,
        "C",
    ),
    "a global that open assigns": (
        a_class("S = None", "S.get(r)", "global S\nS = requests.Session()"),
        LIFECYCLE,
        "S",
    ),
    "a class attribute that open assigns": (
        a_class(opening="F.s = requests.Session()", body="F.s.get(r)"),
        LIFECYCLE,
        "F.s",
    ),
    "a session that close closes": (
        a_class("S = requests.Session()", "S.get(r)", closing="S.close()"),
        LIFECYCLE,
        "S",
    ),
    "a load on first use": (a_class("M = None", LAZY), RACE, "M"),
    "a counter": (a_class("N = {}", "N[r] = N.get(r, 0) + 1"), RACE, "N"),
    "a number": (a_class("N = 0", "global N\nN += 1"), RACE, "N"),
    "an LRU": (a_class("M = collections.OrderedDict()", "M[r] = 1\nM.move_to_end(r)"), RACE, "M"),
    "a memo that is emptied": (
        a_class("M = {}", "if len(M) > 9:\n  M.clear()\nM[r] = 1\nreturn M[r]"),
        RACE,
        "M",
    ),
    "a scratch dict": (a_class("M = {}", "M['q'] = r\nreturn requests.get('a', M)"), RACE, "M"),
    "a header of the session": (
        a_class("S = requests.Session()", "S.headers['a'] = r\nS.get('a')"),
        RACE,
        "S",
    ),
    "an alarm": ("def f(r): signal.alarm(1)", WHOLE_PROCESS, "signal.alarm"),
    "chdir": ("def f(r): os.chdir(r)", WHOLE_PROCESS, "os.chdir"),
    "redirection": (
        a_class(opening="with contextlib.redirect_stdout(None): pass"),
        WHOLE_PROCESS,
        "redirect_stdout",
    ),
    "warnings": ("def f(r):\n  with warnings.catch_warnings(): return r", WHOLE_PROCESS, "catch_warnings"),
    "a locale": ("def f(r): locale.setlocale(locale.LC_ALL, r)", WHOLE_PROCESS, "setlocale"),
    "pyplot": ("def f(r):\n  import matplotlib.pyplot as plt\n  plt.plot(r)", WHOLE_PROCESS, "pyplot.plot"),
    "printing bytes": ("def f(r): sys.stdout.buffer.write(r)", RACE, "prints"),
    "a fixed temporary file": ("def f(r): open(f'/tmp/{os.getpid()}', 'w').write(r)", UNPROVEN, "fixed path"),
    "its own pool": (a_class(opening="self.pool = ThreadPoolExecutor(4)"), UNPROVEN, "ThreadPoolExecutor"),
    "an unknown function": ("def f(r):\n  import acme\n  return acme.lookup(r)", UNPROVEN, "acme.lookup"),
}


@pytest.mark.parametrize("module", ["__main__", "imported"])
@pytest.mark.parametrize("case", SAFE)
def test_ordinary_functions_have_no_hazard(load, case, module):
    assert traits_of(load(SAFE[case], module)).thread_hazards == ()


@pytest.mark.parametrize("module", ["__main__", "imported"])
@pytest.mark.parametrize("case", HAZARDS)
def test_the_gravest_hazard_names_the_object(load, case, module):
    code, kind, name = HAZARDS[case]
    gravest = traits_of(load(code, module)).thread_hazards[0]
    assert gravest.kind is kind
    assert name in gravest.reason


@pytest.mark.parametrize(
    "code", [f"C = {CONNECTION}\ndef f(r): C.{ASK}", "M = None\ndef f(r):\n" + textwrap.indent(LAZY, " ")]
)
def test_a_plain_function_has_its_own_globals_only_in_the_script(load, code):
    assert traits_of(load(code)).thread_hazards == ()
    assert traits_of(load(code, "imported")).thread_hazards != ()


def test_the_script_shares_what_it_reaches_through_a_module(load):
    load(f"C = {CONNECTION}", "clients")
    (hazard,) = traits_of(load(f"import clients\ndef f(r): clients.C.{ASK}")).thread_hazards
    assert hazard == ThreadHazard(
        UNSAFE, "its copies would share clients.C, which serves one thread at a time"
    )


@pytest.mark.parametrize(
    ("statement", "prints"),
    [
        ("sys.stdout.write(r)", True),
        ("stdout.write(r)", True),
        ("pprint.pprint(r)", True),
        ("pprint.pp(r)", True),
        ("json.dump(r, sys.stdout)", True),
        ("sys.stderr.write(r)", False),
        ("pprint.pformat(r)", False),
        ("r.stdout.decode()", False),
    ],
)
def test_each_way_to_print_is_seen(load, statement, prints):
    script = load(f"from sys import stdout\ndef f(r): {statement}")
    assert traits_of(script).effects.prints_per_record is prints


def with_a_hazard(name, kind, **hints):
    return function(name, traits=Traits(thread_hazards=(ThreadHazard(kind, "why"),)), hints=hints)


@pytest.mark.parametrize(
    ("kind", "hints", "has_one_thread", "is_pinned"),
    [
        (UNSAFE, {"threads": 8, "stateless": True}, True, True),
        (LIFECYCLE, {}, True, True),
        (LIFECYCLE, {"threads": 8, "stateless": True}, True, False),
        (RACE, {"threads": 8, "stateless": True}, True, False),
        (UNPROVEN, {"stateless": True}, True, False),
        (UNPROVEN, {"threads": 8}, False, False),
    ],
)
def test_what_a_hazard_forbids(kind, hints, has_one_thread, is_pinned):
    graph = line(source(), with_a_hazard("a", kind, **hints), function("safe"), sink())
    threads = [limit.operator for limit in sharing.objects_shared_by_threads(context(graph))]
    assert threads == (["a"] if has_one_thread else [])
    pins = [limit.operator for limit in sharing.objects_shared_by_subtasks(context(graph))]
    assert pins == (["a"] if is_pinned else [])
    assert not list(sharing.objects_shared_by_subtasks(context(replace(graph, workers=Workers.PER_SLOT))))


@pytest.mark.parametrize(("last", "tied"), [(UNSAFE, ["b", "c"]), (UNPROVEN, [])])
def test_functions_that_may_take_turns_at_a_connection_stay_fused(last, tied):
    graph = line(source(), with_a_hazard("a", UNSAFE), function("b"), with_a_hazard("c", last), function("d"))
    ties = list(sharing.objects_shared_by_fused_functions(context(graph)))
    assert [tie.operator for tie in ties] == tied
    assert all(tie.fused and tie.concern is Concern.SUBTASKS for tie in ties)


ON_FIRST_USE = (
    "C = None\ndef f(r):\n  global C\n  if C is None:\n    C = {}\n  return C.execute('select 1').fetchone()"
)
ON_IMPORT = "C = {}\ndef f(r): return C.execute('select 1').fetchone()"


@pytest.mark.parametrize("code", [ON_FIRST_USE, ON_IMPORT])
@pytest.mark.parametrize(
    ("connection", "second", "is_held"),
    [
        ("sqlite3.connect(':memory:')", keyed, True),
        ("sqlite3.connect(':memory:')", function, False),
        ("sqlite3.connect(':memory:', check_same_thread=False)", keyed, False),
    ],
)
def test_a_job_stays_whole_if_two_operators_share_what_serves_only_its_own_thread(
    load, code, connection, second, is_held
):
    traits = traits_of(load(code.format(connection), "imported"))
    steps = function("slow"), function("a", traits=traits), second("b", traits=traits)
    known = context(line(source(), *steps, sink()), report("slow", 0.02, cpu=0))
    assert (planned(known).layout == known.graph.as_written) is is_held
    assert bool(list(objections_to_other_bundles(known))) is is_held
