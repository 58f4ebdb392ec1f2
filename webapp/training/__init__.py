"""Training runs and forecasts: starting, scheduling, carrying out and showing them."""
