"""The environment's page, on which an admin runs an episode and checks the fidelity."""
