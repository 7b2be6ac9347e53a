"""What the API shows and the store keeps."""
