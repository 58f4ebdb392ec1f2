"""Gives each test the same random draws in every run, whichever tests came before it."""

import random
import secrets

import numpy as np
import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    torch.default_generator.manual_seed(0)

    # The built-in server makes a generator for each request, which seldom names a seed.
    default_rng = np.random.default_rng
    seeds = np.random.SeedSequence(0)

    def seeded_rng(seed=None):
        return default_rng(seeds.spawn(1)[0] if seed is None else seed)

    # A release's salt chooses its held-out tasks, and the arm of each user.
    salts = random.Random(0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np.random, "default_rng", seeded_rng)
        patch.setattr(secrets, "token_hex", lambda nbytes=32: salts.randbytes(nbytes).hex())
        yield
