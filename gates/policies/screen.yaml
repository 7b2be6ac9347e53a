# Most gates with few samples, those that catch most for their time first.
gates:
  - gate: fit
  - gate: exact_text
  - gate: duplicate_calls
  - gate: drift
  - gate: compatibility
  - gate: tool_calls
  - gate: capabilities
  - gate: session
  - gate: decode
  - gate: prefill
    samples: 6
  - gate: repeated_turns
  - gate: safety
  - gate: decay
