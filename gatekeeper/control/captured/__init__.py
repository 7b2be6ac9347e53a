"""What holds clients' content. It stays in private files, and only operators may read it."""
