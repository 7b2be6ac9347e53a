# Does it boot and speak the protocol? Says nothing about speed or safety.
gates:
  - gate: fit
  - gate: exact_text
  - gate: duplicate_calls
  - gate: tool_calls
  - gate: drift
    against_baseline: false
