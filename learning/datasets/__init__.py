"""From labelled conversations to tasks and warm-start examples, with nothing dropped unseen."""
