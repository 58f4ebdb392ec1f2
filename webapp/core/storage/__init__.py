"""The files that one process writes and another reads: in the data folder, or in a bucket.

A file has the same name in both, such as `uploads/1f3a`. docs/storage.md lists them.
"""
