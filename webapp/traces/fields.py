"""A database field for JSON from which a prompt is rendered."""

from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from learning.types.json_values import dump_json


class OrderedJSONField(models.JSONField):
    """JSON that keeps the order of its keys, which a chat template writes as they come.

    PostgreSQL's jsonb sorts keys, and its json type breaks DISTINCT and GROUP BY. So the column is
    text, and a query cannot look inside it.
    """

    def get_internal_type(self) -> str:
        return "TextField"

    def get_db_prep_value(
        self,
        value: Any,
        connection: BaseDatabaseWrapper,
        prepared: bool = False,
    ) -> str:
        return dump_json(value).decode()
