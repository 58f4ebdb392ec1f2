"""The APIs that callers speak. Each is translated to and from chat completions."""
