"""The list of projects, the creation of one, and the home page that leads it through the loop.

`progress.py` reads how far a project has come. `stages.py` puts that into words, and `next_step.py`
chooses what to do about it.
"""
