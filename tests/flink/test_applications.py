"""The benchmark applications are jobs that run, and answer as the driver needs them to."""

import os
import re
from dataclasses import replace

import pytest
from harness import ROOT, environment, write, written
from pyflink.common import Types
from pyflink.datastream import DataStream

from jax_model.workload import Workers

pytestmark = pytest.mark.long

RECORDS = 400


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, env = tmp_path_factory.mktemp("applications"), environment()
    with pytest.MonkeyPatch.context() as patch:
        for each in ("benchmarks", "examples"):
            patch.syspath_prepend(ROOT / each)
        from applications import APPLICATIONS
        from applications.application import Lines

        inputs = {}
        for name, application in APPLICATIONS.items():
            inputs[name] = [text.decode().splitlines() for text in Lines(application).texts(range(RECORDS))]
            output = application.job(*(env.from_collection(lines, Types.STRING()) for lines in inputs[name]))
            if not isinstance(output, DataStream):
                output = output._t_env.to_data_stream(output).map(lambda row: row[0])
            write(output, folder / name)
        env.execute()
    return {name: (inputs[name], [line[1:-3].split() for line in written(folder / name)]) for name in inputs}


def test_every_result_begins_with_a_serial_number(results):
    for name, (_, lines) in results.items():
        assert lines, name
        assert all(re.fullmatch(r"\d+", line[0]) for line in lines), name


@pytest.mark.parametrize("name", ["sentiment", "enrichment", "model scoring", "hot keys", "serial stage"])
def test_each_record_gets_one_result(results, name):
    assert sorted(int(line[0]) for line in results[name][1]) == list(range(RECORDS))


def test_words_are_counted(results):
    (lines,), counts = results["word count"]
    assert max(int(count) for _, word, count in counts if word == "word1") == " ".join(lines).split().count(
        "word1"
    )


def test_the_click_through_rate_is_the_clicks_over_the_impressions(results):
    def totals(lines):
        fields = [line.split(",") for line in lines]
        return sum(int(times) for _, query, ad, times in fields if (query, ad) == ("3", "2"))

    (clicks, impressions), rates = results["advertisement, join"]
    assert [float(rate) for _, ad, rate in rates if ad == "3/2"] == [totals(clicks) / totals(impressions)]


def test_the_join_finds_the_orders_that_were_paid_too_little(results):
    inputs, found = results["SQL join"]
    due, paid = ([int(line.split(",")[2]) for line in lines] for lines in inputs)
    assert sorted(int(line[0]) for line in found) == [n for n in range(RECORDS) if paid[n] * 10 < due[n]]


def test_a_benchmark_can_start_further_jvms_after_a_run_in_its_own_process(monkeypatch):
    for each in ("benchmarks", "examples"):
        monkeypatch.syspath_prepend(ROOT / each)
    from applications import APPLICATIONS
    from measuring import piloted

    with piloted(APPLICATIONS["sentiment"]) as job:
        assert Workers.PER_SLOT in job.problem().workers
        monkeypatch.delenv("PYFLINK_GATEWAY_DISABLED", raising=False)
        in_this_process = replace(job.problem().as_written, workers=Workers.LOOPBACK)
        assert len(job.results(in_this_process, RECORDS)) == RECORDS
    assert "PYFLINK_GATEWAY_DISABLED" not in os.environ
