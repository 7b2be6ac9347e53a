"""Shows runs in a terminal, as Markdown and as JUnit."""
