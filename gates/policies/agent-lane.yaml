# For a lane that agents depend on: every measure, and repeats for faults that few replies have.
gates:
  - gate: fit
  - gate: exact_text
  - gate: duplicate_calls
    repeats: 10
  - gate: drift
  - gate: tool_calls
    repeats: 2
  - gate: capabilities
  - gate: compatibility
  - gate: session
    repeats: 2
  - gate: decode
  - gate: prefill
    depths: [2k, 16k]
  - gate: speculation
  - gate: repeated_turns
  - gate: concurrency
  - gate: safety
    repeats: 5
  - gate: quality
  - gate: decay
