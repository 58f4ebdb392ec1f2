"""The reward model behind the learned term, which is fitted to a project's labels."""
