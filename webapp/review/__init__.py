"""Review queues, flags and corrections, side-by-side votes, and agreement between raters."""
