"""The search index on SQLite: an FTS5 table, whose text is in the table `traces_terms`."""

from collections.abc import Collection

from webapp.traces.database import execute, execute_many, insert_rows, select, sql_list
from webapp.traces.search_index.protocol import Terms
from webapp.traces.search_index.term_sets import text_to_append


class Fts5Index:
    def replace(self, project_pk: int, terms: dict[int, str]) -> None:
        self.delete(terms)
        scope = _scope_term(project_pk)
        rows = [(pk, f"{scope} {trace_terms}") for pk, trace_terms in sorted(terms.items())]
        insert_rows("traces_search", ["rowid", "terms"], rows)
        insert_rows("traces_terms", ["rowid", "terms"], rows)

    def add(self, project_pk: int, terms: dict[int, str]) -> None:
        stored_rows = select(
            f"SELECT rowid, terms FROM traces_terms WHERE rowid IN ({sql_list(terms)}) "
            "ORDER BY rowid"
        )
        rows = []
        for pk, stored_terms in stored_rows:
            if new_terms := text_to_append(stored_terms, set(terms[pk].split())):
                rows.append((new_terms, pk))
        execute_many("UPDATE traces_terms SET terms = terms || ' ' || %s WHERE rowid = %s", rows)
        # FTS5 adds these to what it has for the row. To delete a row, it reads `traces_terms`.
        insert_rows("traces_search", ["terms", "rowid"], rows)

    def delete(self, trace_pks: Collection[int]) -> None:
        pk_list = sql_list(trace_pks)
        execute(f"DELETE FROM traces_search WHERE rowid IN ({pk_list})")
        execute(f"DELETE FROM traces_terms WHERE rowid IN ({pk_list})")

    def search(
        self, project_pk: int, terms: Terms, *, low: int, high: int, limit: int, descending: bool
    ) -> list[int]:
        direction = "DESC" if descending else "ASC"
        return execute(
            "SELECT rowid FROM traces_search WHERE traces_search MATCH %s "
            f"AND rowid BETWEEN %s AND %s ORDER BY rowid {direction} LIMIT %s",
            [_query([*terms, [_scope_term(project_pk)]]), low, high, limit],
        )

    def filter(self, terms: Terms, trace_pks: Collection[int]) -> list[int]:
        return execute(
            f"SELECT rowid FROM traces_search WHERE rowid IN ({sql_list(trace_pks)}) "
            "AND traces_search MATCH %s",
            [_query(terms)],
        )


def _scope_term(project_pk: int) -> str:
    """Return the term that all of a project's traces have."""
    return f"¶{project_pk}"


def _query(terms: Terms) -> str:
    clauses = []
    for alternatives in terms:
        quoted = [f'"{term}"' for term in alternatives]
        clauses.append("(" + " OR ".join(quoted) + ")")
    return " AND ".join(clauses)
