"""The built-in inference server, which speaks the part of the vLLM API that Tracewheel uses."""
