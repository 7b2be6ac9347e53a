"""All that is known of engines: a profile for each, and their metrics under one set of names."""
