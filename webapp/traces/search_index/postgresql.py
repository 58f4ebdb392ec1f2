"""The search index on PostgreSQL: rows of terms under a GIN index.

GIN indexes a changed row's terms all over again. So terms that are added to a trace go into a
further row, called a part, and a search looks for each of its words by itself.
"""

from collections.abc import Collection

from webapp.traces.database import execute, insert_rows, select, sql_list
from webapp.traces.search_index.protocol import Terms
from webapp.traces.search_index.term_sets import text_to_append

# GIN gives its matches in no order. Each block of this many traces shares a term, so that a page
# sorts one block's matches and not a million. Part of the stored format.
_BLOCK_SIZE = 1 << 14
_MAX_TERM_LENGTH = 200
# Reading the terms of this many traces costs less than listing a common word's matches.
_FEW_TRACES = 64
_HAS_ANY = "string_to_array(terms, ' ') && %s::text[]"
_COLUMNS = ["rowid", "part", "terms"]


class GinIndex:
    def replace(self, project_pk: int, terms: dict[int, str]) -> None:
        self.delete(terms)
        rows = [
            _row(project_pk, pk, 0, _distinct_terms(trace_terms))
            for pk, trace_terms in sorted(terms.items())
        ]
        insert_rows("traces_search", _COLUMNS, rows)

    def add(self, project_pk: int, terms: dict[int, str]) -> None:
        stored_rows = select(
            "SELECT rowid, max(part), string_agg(terms, ' ' ORDER BY part) FROM traces_search "
            f"WHERE rowid IN ({sql_list(terms)}) GROUP BY rowid"
        )
        rows = []
        for pk, last_part, stored_terms in stored_rows:
            scope = _scope_term(project_pk, pk)
            if new_terms := text_to_append(stored_terms, _distinct_terms(terms[pk]), scope):
                rows.append((pk, last_part + 1, new_terms))
        insert_rows("traces_search", _COLUMNS, rows)

    def delete(self, trace_pks: Collection[int]) -> None:
        execute(f"DELETE FROM traces_search WHERE rowid IN ({sql_list(trace_pks)})")

    def search(
        self, project_pk: int, terms: Terms, *, low: int, high: int, limit: int, descending: bool
    ) -> list[int]:
        blocks = range(low // _BLOCK_SIZE, high // _BLOCK_SIZE + 1)
        if descending:
            blocks = blocks[::-1]

        match_counts = dict.fromkeys(map(tuple, terms), 0)
        pks: list[int] = []
        for block in blocks:
            scope = _scope_term(project_pk, block * _BLOCK_SIZE)
            matches = self._search_block(scope, match_counts, low, high)
            pks += sorted(matches, reverse=descending)
            if len(pks) >= limit:
                break
        return pks[:limit]

    def _search_block(
        self, scope: str, match_counts: dict[tuple[str, ...], int], low: int, high: int
    ) -> Collection[int]:
        """Return a block's traces that have one term from each key of `match_counts`.

        The counts are kept up to date, so that the next block begins with the rarest key.
        """
        rarest_first = sorted(match_counts, key=match_counts.__getitem__)
        matches: set[int] = set()
        for position, alternatives in enumerate(rarest_first):
            found = _traces_with_any(alternatives, scope, low, high)
            match_counts[alternatives] = len(found)
            matches = matches & found if position else found

            unchecked = [list(others) for others in rarest_first[position + 1 :]]
            if unchecked and len(matches) <= _FEW_TRACES:
                return self.filter(unchecked, matches)
        return matches

    def filter(self, terms: Terms, trace_pks: Collection[int]) -> list[int]:
        if not trace_pks:
            return []
        conditions = " AND ".join([f"bool_or({_HAS_ANY})"] * len(terms))
        return execute(
            f"SELECT rowid FROM traces_search WHERE rowid IN ({sql_list(trace_pks)}) "
            f"GROUP BY rowid HAVING {conditions}",
            [_shortened(alternatives) for alternatives in terms],
        )


def _traces_with_any(alternatives: Collection[str], scope: str, low: int, high: int) -> set[int]:
    # "+ 0" keeps the planner from walking the primary key in search of a rare word.
    [(pks,)] = select(
        f"SELECT array_agg(rowid) FROM traces_search WHERE {_HAS_ANY} AND {_HAS_ANY} "
        "AND rowid + 0 BETWEEN %s AND %s",
        [_shortened(alternatives), [scope], low, high],
    )
    return set(pks or ())


def _row(project_pk: int, trace_pk: int, part: int, terms: set[str]) -> tuple[int, int, str]:
    return trace_pk, part, " ".join([_scope_term(project_pk, trace_pk), *terms])


def _scope_term(project_pk: int, trace_pk: int) -> str:
    """Return the term that names a trace's project and its block."""
    return f"¶{project_pk}r{trace_pk // _BLOCK_SIZE}"


def _distinct_terms(text: str) -> set[str]:
    terms = set(text.split())
    if max(map(len, terms), default=0) > _MAX_TERM_LENGTH:
        return set(_shortened(terms))
    return terms


def _shortened(terms: Collection[str]) -> list[str]:
    return [term[:_MAX_TERM_LENGTH] for term in terms]
