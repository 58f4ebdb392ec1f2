"""How a project's tools and user are played when its agent trains on whole episodes."""
