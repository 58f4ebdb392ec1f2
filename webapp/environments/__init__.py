"""How a project's tool calls and user are answered when its agent trains on whole episodes."""
