"""What runs inside the engine's own Python, where it is copied as `gatekeeper_rehearsal`.

It may import only the standard library and vLLM, and has to run on Python 3.9.
"""
