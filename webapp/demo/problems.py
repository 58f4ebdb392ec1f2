"""Finds the project's largest problem, starts its fix, and reads what became of it."""

import time
from collections.abc import Callable
from typing import Any

from learning.errors import UserError
from webapp.demo.client import ProductClient

_POLL_SECONDS = 0.25
_ACTIVE = ("queued", "running")


def search_for_problems(product: ProductClient) -> list[dict[str, Any]]:
    """Return the problems, from a search that has seen every label."""
    product.api("POST", "/problems/search")
    while True:
        time.sleep(_POLL_SECONDS)
        listing = product.api("GET", "/problems")
        search = listing["search"]
        if search["current"]:
            return list(listing["items"])
        if search["state"] == "failed":
            raise UserError(f"The search for problems failed. {search['error']}")
        if search["state"] not in _ACTIVE:
            product.api("POST", "/problems/search")


class ProblemClient:
    def __init__(self, product: ProductClient, say: Callable[[str], None]) -> None:
        self._product = product
        self._say = say
        self._fixed_ids: list[int] = []

    def fix_largest(self) -> None:
        """Press "Fix this" on the largest open problem, and wait until the fix is prepared."""
        problems = [
            problem for problem in search_for_problems(self._product) if problem["state"] == "open"
        ]
        if not problems:
            self._say("No failure recurs often enough to be a new problem")
            return

        route = f"/problems/{problems[0]['id']}"
        problem = self._product.api("POST", f"{route}/fix")
        while problem["fix"]["state"] in _ACTIVE:
            time.sleep(_POLL_SECONDS)
            problem = self._product.api("GET", route)
        self._fixed_ids.append(problem["id"])
        self._say(
            f"The largest open problem is “{problem['name']}”, in {problem['size']} conversations. "
            f"Its fix finds {problem['fix']['similar']} more like them. {problem['fix']['error']}"
        )

    def follow_up(self) -> list[dict[str, Any]]:
        """Return the problems whose fix was started, once the latest ratings have been counted."""
        by_id = {problem["id"]: problem for problem in search_for_problems(self._product)}
        problems = [by_id[pk] for pk in dict.fromkeys(self._fixed_ids) if pk in by_id]
        for problem in problems:
            self._say(f"“{problem['name']}”: {problem['state']}. {problem['reason']}")
        return problems
