"""Makes candidates of peft adapters that were trained elsewhere."""
