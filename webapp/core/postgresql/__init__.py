"""Tracewheel's use of PostgreSQL, which keeps nothing in a session between two transactions.

PgBouncer in transaction mode may give each transaction another session.
"""
