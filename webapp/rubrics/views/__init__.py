"""The pages for editing and inspecting a rubric, and for choosing its judge."""
