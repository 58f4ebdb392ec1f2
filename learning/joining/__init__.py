"""Joins model calls into conversations. The result does not depend on the calls' order.

An application sends the whole history again with each call, so one conversation arrives as many
overlapping calls. Each is held as an `exchange.Exchange`, and goes through three steps:

1. `deduplication` merges the reports of one call, such as an SDK's and the gateway's.
2. `chained` restores the history of calls to stateful APIs, which hold only their new messages.
3. `conversations` lines the calls up, and makes one trace of each line.
"""
