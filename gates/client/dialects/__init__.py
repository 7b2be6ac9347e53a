"""The three APIs that agents speak. Each is read into the one `Reply`."""
