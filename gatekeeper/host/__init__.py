"""This machine's GPUs, CPUs, files and model cache."""
