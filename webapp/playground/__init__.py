"""The environment's page, on which an admin plays an episode and checks the fidelity."""
