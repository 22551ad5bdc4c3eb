"""The real onnxruntime, xgboost and lightgbm in the `safe` pilot, in DataStream functions and pandas UDFs."""

import numpy as np
import pandas as pd
import pytest
import sql
from harness import ROOT, numbers
from layouts import table_job
from pyflink.datastream import MapFunction
from pyflink.table.udf import ScalarFunction, udf
from stages import profiles_by_name

from pyflink_panda.core.profile import Basis
from pyflink_panda.flink.capture.job import capture

LIBRARIES = ("onnxruntime", "xgboost", "lightgbm")


class Scoring:
    def __init__(self, scorer):
        self.scorer = scorer

    def open(self, context):
        self.scorer.open(context)


class Score(Scoring, MapFunction):
    def map(self, number):
        return float(self.scorer.scores([number])[0])


def rows_of(numbers):
    return np.column_stack([numbers * scale for scale in range(32)]).astype(np.float32)


class OnnxBatch(Scoring, ScalarFunction):
    def eval(self, numbers):
        return pd.Series(self.scorer.session.run(None, {"x0": rows_of(numbers)})[0][:, 0])


class XgboostBatch(Scoring, ScalarFunction):
    def eval(self, numbers):
        import xgboost

        return pd.Series(self.scorer.booster.predict(xgboost.DMatrix(rows_of(numbers))))


class LightgbmBatch(Scoring, ScalarFunction):
    def eval(self, numbers):
        return pd.Series(self.scorer.booster.predict(rows_of(numbers)))


BATCHED = dict(zip(LIBRARIES, (OnnxBatch, XgboostBatch, LightgbmBatch), strict=True))


@pytest.fixture
def scorers(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import scoring_models

    return {
        name: scoring_models.SCORERS[name](scoring_models.save_model(name, tmp_path, 16))
        for name in LIBRARIES
    }


def test_each_library_is_measured_in_a_map_and_may_be_copied(env, scorers):
    for name, scorer in scorers.items():
        numbers(env, 100).map(Score(scorer)).name(name).map(round).name(f"behind {name}").print()
    captured = capture(env, {})
    of = profiles_by_name(captured)
    assert {name: (of[name].unmeasured_because, of[name].state) for name in LIBRARIES} == dict.fromkeys(
        LIBRARIES, ("", ())
    )
    assert [of[f"behind {name}"].basis for name in LIBRARIES] == [Basis.MEASURED] * 3
    assert [op.name for op in captured.graph.operators if op.function and op.function.state] == []


@pytest.mark.long
def test_each_library_is_measured_in_a_pandas_udf_and_may_be_copied(tmp_path, scorers):
    tables = sql.table_environment()
    sql.file_table(tables, "given", "n BIGINT", tmp_path, [[n] for n in range(500)])
    tables.execute_sql("CREATE TABLE nowhere (score FLOAT) WITH ('connector' = 'blackhole')")
    for name, scorer in scorers.items():
        tables.create_temporary_function(
            name, udf(BATCHED[name](scorer), result_type="FLOAT", func_type="pandas")
        )
    captured = table_job(tables, *(f"INSERT INTO nowhere SELECT {name}(n) FROM given" for name in LIBRARIES))
    of = profiles_by_name(captured)
    assert {name: (of[name].unmeasured_because, of[name].state) for name in LIBRARIES} == dict.fromkeys(
        LIBRARIES, ("", ())
    )
    assert [
        op.name for op in captured.graph.operators if op.function and op.function.batching.looks_across_rows
    ] == []
