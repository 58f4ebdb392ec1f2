"""What is particular to vLLM: its command line, its parsers, and how it loads adapters."""
