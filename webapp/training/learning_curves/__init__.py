"""A project's learning curve, which says whether more labels are worth their cost."""
