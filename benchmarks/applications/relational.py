"""A windowed aggregate behind a Python UDF, and a join with no Python at all."""

import difflib

from pyflink.table import Schema, StreamTableEnvironment
from pyflink.table.udf import udf

from applications.application import SERIAL, Application

_PRODUCTS = ["garden chair", "desk lamp", "coffee grinder", "rain jacket", "phone charger", "running shoes"]


def search(rng):
    typed = "".join(letter for letter in rng.choice(_PRODUCTS) if rng.random() > 0.1)
    return f"{SERIAL},{rng.randrange(30)},{typed}"


def order(rng):
    return f"{SERIAL},{rng.randrange(5000)},{rng.randrange(10_000)}"


def _tables(**streams):
    """Each stream's lines become a view with `id`, the text fields `a` and `b`, and the event time `t`."""
    tables = StreamTableEnvironment.create(next(iter(streams.values())).get_execution_environment())
    tables.get_config().set("table.local-time-zone", "UTC")
    serial = "CAST(SPLIT_INDEX(f0, ',', 0) AS BIGINT)"
    for name, lines in streams.items():
        schema = Schema.new_builder().column_by_expression("t", f"TO_TIMESTAMP_LTZ({serial}, 3)")
        tables.create_temporary_view(f"{name}_lines", lines, schema.watermark("t", "t").build())
        tables.execute_sql(
            f"CREATE VIEW {name} AS SELECT {serial} AS id, SPLIT_INDEX(f0, ',', 1) AS a, "
            f"SPLIT_INDEX(f0, ',', 2) AS b, t FROM {name}_lines"
        )
    return tables


def likeness(typed):
    return max(difflib.SequenceMatcher(None, typed, product).ratio() for product in _PRODUCTS)


def sql_window(searches):
    tables = _tables(searches=searches)
    tables.create_temporary_function("likeness", udf(likeness, result_type="DOUBLE"))
    return tables.sql_query(
        "SELECT CONCAT_WS(' ', CAST(MAX(id) / 200 * 200 + 200 AS STRING), a, "
        "CAST(MIN(likeness(b)) AS STRING), CHR(10)) "
        "FROM searches GROUP BY a, TUMBLE(t, INTERVAL '0.2' SECOND)"
    )


def sql_join(orders, payments):
    """The orders that were paid far too little."""
    return _tables(orders=orders, payments=payments).sql_query(
        "SELECT CONCAT_WS(' ', CAST(o.id AS STRING), o.a, CHR(10)) FROM orders o JOIN payments p "
        "ON o.id = p.id AND p.t BETWEEN o.t AND o.t + INTERVAL '2' SECOND "
        "WHERE CAST(p.b AS INT) * 10 < CAST(o.b AS INT)"
    )


APPLICATIONS = (
    Application("SQL window", sql_window, [search], order="keyed"),
    Application("SQL join", sql_join, [order, order], order="keyed"),
)
