"""A model without weights that runs inside real vLLM. A script chooses its tokens.

vLLM's server, templates, parsers, grammar, scheduler, cache and metrics are all real. The script
sees only the rendered prompt, so whatever a template drops is lost to it too.
"""
