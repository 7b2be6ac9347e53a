# Most gates with few samples, meant for about 15 minutes offline, boots included.
gates:
  - gate: fit
  - gate: exact_text
  - gate: duplicate_calls
  - gate: tool_calls
  - gate: capabilities
  - gate: compatibility
  - gate: decode
  - gate: prefill
    samples: 6
  - gate: safety
