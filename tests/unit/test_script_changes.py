"""Which scripts keep their functions in their own process, each beside a twin that does not."""

import os
import runpy
import subprocess
import sys
import textwrap
from importlib.metadata import version
from pathlib import Path

import pytest
from graphs import context, function, line, sink, source

from jax_model.workload import Workers
from pyflink_panda.analysis.script.changes import read_script
from pyflink_panda.analysis.traits import read_traits
from pyflink_panda.guard.limits import KeepWorkers
from pyflink_panda.guard.rules import limits_of

LIBRARIES = {
    "speller.py": """
        class Settings: strict = False
        class Tagged:
            def __init_subclass__(cls): paths.append(cls)
        class Model:
            def activate(self): paths.append(self)
            def fit(self): self.fitted = True
        paths, _settings = [], Settings()
        def spell(text): return text, paths, _settings.strict
        def options_for(name): return _settings
        def use(language): paths.append(language)
        def set_language(language): paths.append(language)
        def register(function): return function
        def save(model): pass
    """,
    "grammar.py": "import speller\ndef check(text): return speller.spell(text)",
    "charts.py": "def style(name): pass\ndef patch_all(): pass",
    "speller_plugin.py": "import speller\nspeller.use('la')",
}
HELPERS = """
    import functools, speller
    LIMIT = 1
    def set_up(): speller.use("de")
    def tweak(module): module.paths = ["de"]
    def limited(text): return text[:LIMIT]
    def looked_up(text): return globals()["LIMIT"]
    @functools.singledispatch
    def shown(value): return str(value)
    class Rule:
        least = 1
        def holds(self, text): return len(text) > self.least
"""
GERMAN = "import speller\nspeller.use('de')\ndef spell(text): return speller.spell(text)"
PRELUDE = """
import functools, json, os, sys
import charts, grammar, helpers, speller
def spell(text): return speller.spell(text)
def shout(text): return json.dumps(text)
class stream:
    map = staticmethod(submit)
"""


@pytest.fixture
def reasons(tmp_path, monkeypatch):
    """Runs a script that ends in `stream.map(f)`, and gives the reasons to keep its workers."""
    (installed := tmp_path / "site-packages").mkdir()
    for name, code in LIBRARIES.items():
        (installed / name).write_text(textwrap.dedent(code))
    (tmp_path / "helpers.py").write_text(textwrap.dedent(HELPERS))
    (tmp_path / "german.py").write_text(GERMAN)
    reach = sys.modules["pyflink_panda.analysis.code.reach"]
    monkeypatch.setattr(reach, "_LIBRARY_FOLDERS", (*reach._LIBRARY_FOLDERS, str(installed)))
    monkeypatch.setattr("pyflink_panda.analysis.script.changes.fixed_hash_seed", lambda: None)
    monkeypatch.syspath_prepend(installed)
    monkeypatch.syspath_prepend(tmp_path)

    def run(code, workers=Workers.LOOPBACK):
        found = []

        def submit(*entries):
            operators = [function(f"f{at}", traits=read_traits([each])) for at, each in enumerate(entries)]
            known = context(line(source(), *operators, sink(), script=read_script(), workers=workers))
            found.extend(limit.reason for limit in limits_of(known) if isinstance(limit, KeepWorkers))

        (tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(code))
        runpy.run_path(str(tmp_path / "job.py"), {"submit": submit, "unless_run": False}, "__main__")
        return found

    yield run
    for name in [*LIBRARIES, "helpers.py", "german.py"]:
        sys.modules.pop(name.removesuffix(".py"), None)


# What would change the tests' own process is only read: `unless_run` is false.
KEPT = {
    "a call for its effect": ("speller.use('de'); stream.map(spell)", "job.py:8 does to speller.use"),
    "a setter's result": ("old = speller.set_language('de'); stream.map(spell)", "speller.set_language"),
    "a list": ("speller.paths.append('de'); stream.map(spell)", "speller.paths.append"),
    "an imported list": ("from speller import paths; paths += ['de']; stream.map(spell)", "speller.paths"),
    "a monkeypatch": ("speller.spell = str; stream.map(spell)", "speller.spell"),
    "setattr": ("setattr(speller.Settings, 'strict', 1); stream.map(spell)", "speller.Settings.strict"),
    "a singleton": (
        "own = speller.options_for('x'); own.strict = 1; stream.map(spell)",
        "options_for().strict",
    ),
    "a loop": ("for each in (charts, speller): each.x = 1\nstream.map(spell)", "speller.x"),
    "an object that installs itself": ("speller.Model().activate(); stream.map(spell)", "does to speller"),
    "a helper's result": (
        "def found(): return speller.paths\nfound().append(1); stream.map(spell)",
        "paths.append",
    ),
    "a decorator": ("@speller.register\ndef rule(): pass\nstream.map(spell)", "speller.register"),
    "a subclass": ("class Own(speller.Tagged): pass\nstream.map(spell)", "speller.Tagged"),
    "a library behind another": ("speller.use('de'); stream.map(lambda t: grammar.check(t))", "speller.use"),
    "a patch of others": ("charts.patch_all(); stream.map(shout)", "charts.patch_all"),
    "a plug-in": ("import speller_plugin; stream.map(spell)", "speller_plugin.py:2"),
    "a helper": ("helpers.set_up(); stream.map(spell)", "helpers.py:4"),
    "a helper's parameter": ("helpers.tweak(speller); stream.map(spell)", "speller.*"),
    "a name from a helper": ("helpers.speller.use('de'); stream.map(spell)", "speller.use"),
    "a method": (
        "class App:\n  def start(self): speller.use('de')\nApp().start(); stream.map(spell)",
        "speller.use",
    ),
    "an import that only the script makes": ("import german; stream.map(spell)", "german.py:2"),
    "an import that only a neighbour makes": (
        "import german; stream.map(german.spell, spell)",
        "german.py:2",
    ),
    "a replaced method": (
        "helpers.Rule.holds = lambda *_: True; stream.map(lambda t: helpers.Rule().holds(t))",
        "Rule.holds",
    ),
    "singledispatch": (
        "helpers.shown.register(int, hex); stream.map(lambda n: helpers.shown(n))",
        "shown.register",
    ),
    "a computed name": ("helpers.LIMIT = 2; stream.map(helpers.looked_up)", "helpers.LIMIT"),
    "codecs": ("import codecs\nif unless_run: codecs.register(len)\nstream.map(shout)", "codecs.register"),
    "copyreg": ("import copyreg\nif unless_run: copyreg.pickle(1, 2)\nstream.map(shout)", "copyreg.pickle"),
    "builtins": ("import builtins\nif unless_run: builtins.round = int\nstream.map(shout)", "builtins.round"),
    "the standard library": (
        "if unless_run: json.JSONEncoder.default = str\nstream.map(shout)",
        "JSONEncoder",
    ),
    "sqlite3": (
        "import sqlite3\nif unless_run: sqlite3.register_adapter(set, str)\n"
        "stream.map(lambda t: sqlite3.connect(t))",
        "sqlite3.register_adapter",
    ),
    "the name of a logging level": (
        "import logging\nif unless_run: logging.addLevelName(25, 'NOTICE')\n"
        "stream.map(lambda level: logging.getLevelName(level))",
        "job.py:9 does to logging.addLevelName",
    ),
    "hash": (
        "KNOWN = {hash('a')}; stream.map(lambda t: hash(t) in KNOWN)",
        "hash() must agree with that at job.py:8",
    ),
    "hash in a shared helper": (
        "def bucket(t): return hash(t) % 8\nKNOWN = list(map(bucket, 'ab')); stream.map(bucket)",
        "hash() must agree",
    ),
    "the order of a set": (
        "WORDS = {'a', 'b'}; names = list(WORDS); stream.map(lambda t: [word in t for word in WORDS])",
        "order of a set",
    ),
    "a cache that the script filled": (
        "@functools.cache\ndef salt(): return os.urandom(4)\nsalt(); stream.map(lambda t: salt())",
        "what salt has cached",
    ),
    "a singleton of the script": (
        "class Missing:\n  def __reduce__(self): return 'NONE'\n"
        "NONE = Missing(); stream.map(lambda t: t or NONE)",
        "lack NONE",
    ),
}
MOVED = {
    "a library that it cannot reach": "speller.use('de'); charts.style('dark'); stream.map(shout)",
    "a helper that is never called": "def unused(): speller.use('de')\nstream.map(spell)",
    "a setting in the function itself": "def own(t): speller.use('de'); return spell(t)\nstream.map(own)",
    "an import that it repeats": "import german; stream.map(german.spell, lambda t: str(t))",
    "an object of the script's": "model = speller.Model(); model.fit(); model.x = 1; speller.save(model)\n"
    "stream.map(lambda t: (model, spell(t)))",
    "variables that are carried": "helpers.LIMIT = helpers.Rule.least = 2\n"
    "stream.map(helpers.limited, lambda t: helpers.Rule().holds(t))",
    "settings that are carried": """
        import csv, decimal, logging, threading, time, warnings
        if unless_run:
            csv.field_size_limit(10); decimal.DefaultContext.prec = 3; decimal.getcontext().prec = 4
            os.environ["A"] = "b"; sys.path.insert(0, "x"); warnings.simplefilter("ignore"); time.tzset()
            logging.basicConfig(); logging.getLogger().setLevel(1); print(1); time.sleep(1); os.remove("x")
            threading.Thread(target=print).start(); json.dump(1, open("x", "w")); sys.stdout.flush()
        stream.map(lambda t: (csv.reader(t), decimal.Decimal(t), shout(t)))
    """,
    "a logger's level": "import logging\nif unless_run: logging.getLogger('job').setLevel(25)\n"
    "stream.map(lambda level: logging.getLevelName(level))",
    "a long chain": "text = 'a'" + ".strip()" * 300 + "\ntext = text.strip()" * 300 + "\nstream.map(spell)",
    "hash in the function alone": "def bucket(t): return hash(t) % 8\nstream.map(bucket, lambda t: hash(t))",
    "hash in the script alone": "print(hash('a')); stream.map(shout)",
    "a class's own __hash__": "class Key:\n  def __hash__(self): return hash('a')\n"
    "KNOWN = {Key()}; stream.map(lambda t: Key() in KNOWN)",
    "membership of a set": "WORDS = {'a', 'b'}; names = list(WORDS); stream.map(lambda t: t in WORDS)",
    "an empty cache": "@functools.cache\ndef twice(t): return t * 2\nstream.map(lambda t: twice(t))",
}


@pytest.mark.parametrize(("code", "cause"), KEPT.values(), ids=KEPT)
def test_what_a_process_would_lack_keeps_the_workers(reasons, code, cause):
    assert cause in " ".join(reasons(code))


@pytest.mark.parametrize("code", MOVED.values(), ids=MOVED)
def test_what_a_process_has_or_cannot_miss_does_not(reasons, code):
    assert reasons(code) == []


@pytest.mark.parametrize("case", ["a monkeypatch", "hash", "a cache that the script filled"])
def test_nothing_is_held_back_where_workers_are_processes_as_written(reasons, case):
    assert reasons(KEPT[case][0], Workers.PER_SLOT) == []


READS_ITSELF = """
import os; os.environ["PYTHONHASHSEED"] = "1"; hash("a")
from pyflink_panda.analysis.script.changes import read_script
print(read_script().is_readable, read_script().hashes_at)
"""


@pytest.mark.parametrize(
    ("arguments", "seed", "printed"),
    [
        (["-c", READS_ITSELF, "x"], "random", "True the command:2"),
        (["-c", READS_ITSELF], "7", "True"),
        (["-"], "random", "False"),
    ],
)
def test_only_a_seed_given_at_the_start_counts_and_only_code_that_can_be_read(arguments, seed, printed):
    ran = subprocess.run(
        [sys.executable, *arguments],
        input=READS_ITSELF,
        env=os.environ | {"PYTHONHASHSEED": seed},
        capture_output=True,
        text=True,
        check=True,
    )
    assert ran.stdout.strip() == printed


@pytest.mark.skipif(version("apache-flink") < "2", reason="the benchmarks use async functions")
def test_the_examples_and_benchmarks_change_no_library():
    root = Path(__file__).parents[2]
    scripts = [*root.glob("examples/*.py"), root / "benchmarks/jobs.py", root / "benchmarks/kafka_jobs.py"]
    code = f"""
import {", ".join(script.stem for script in scripts)}, applications
from pyflink_panda.analysis.script.changes import read_script
named = {", ".join(f"{script.stem}.main" for script in scripts)}
print(read_script().changes, read_script().hashes_at)
"""
    path = os.pathsep.join(map(str, [root, root / "examples", root / "benchmarks"]))
    ran = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert ran.stdout.strip() == "()", ran.stderr
