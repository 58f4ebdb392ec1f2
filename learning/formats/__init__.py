"""Reads traces in outside formats into Tracewheel's own records.

`reader.Reader` is the way in. It tells a file's container (JSON, CSV or OTLP's protobuf), splits it
into records, and yields the `entries` that they make. `detect` chooses the module that reads a JSON
record, and `native` has the records that every format is read into.
"""
