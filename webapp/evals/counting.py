"""Exact counts over time that read only an index, and so stay quick at a million rows.

A GROUP BY would sort every row. Here each count is one range of an index.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from webapp.projects.models import Project
from webapp.traces import database

# Each step jumps to the next name in the index, without reading the traces between.
_MODELS_IN_PERIOD = """
    WITH RECURSIVE names(name) AS (
        SELECT MIN(model) FROM traces_trace WHERE project_id = %s
        UNION ALL
        SELECT (SELECT MIN(model) FROM traces_trace WHERE project_id = %s AND model > name)
        FROM names WHERE name IS NOT NULL
    )
    SELECT name FROM names WHERE (
        SELECT MIN(timestamp) FROM traces_trace
        WHERE project_id = %s AND model = name AND timestamp >= %s
    ) < %s
    LIMIT %s
"""


def models_between(project: Project, since: datetime, until: datetime, limit: int) -> list[str]:
    """Return the names of the models that have a trace in the period, in alphabetical order."""
    period = [_as_parameter(since), _as_parameter(until)]
    rows = database.select(_MODELS_IN_PERIOD, [project.pk, project.pk, project.pk, *period, limit])
    return [name for (name,) in rows]


def count_between(rows: QuerySet[Any], edges: Sequence[datetime]) -> list[int]:
    """Count the rows whose `timestamp` lies from each edge up to the next.

    An index must begin with the columns that `rows` is filtered by, followed by `timestamp`.
    """
    parameters: list[Any] = []
    for position, (low, high) in enumerate(pairwise(map(_as_parameter, edges))):
        parameters += [position, low, high]
    buckets = ", ".join(["(%s, %s, %s)"] * (len(edges) - 1))

    rows_sql, rows_parameters = rows.order_by().values("timestamp").query.sql_with_params()
    sql = f"""
        WITH buckets(place, low, high) AS (VALUES {buckets})
        SELECT (
            SELECT COUNT(*) FROM ({rows_sql}) AS counted
            WHERE counted.timestamp >= low AND counted.timestamp < high
        )
        FROM buckets ORDER BY place
    """
    return [count for (count,) in database.select(sql, [*parameters, *rows_parameters])]


def _as_parameter(moment: datetime) -> object:
    return connection.ops.adapt_datetimefield_value(moment)
