"""Model-written training tasks, like flagged failures or from a document."""
