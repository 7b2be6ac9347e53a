"""The requests that mean something to the router. All others it only relays."""

CHAT = b"POST /v1/chat/completions"
MESSAGES = b"POST /v1/messages"
RESPONSES = b"POST /v1/responses"
MODELS = b"GET /v1/models"
CHECKED = frozenset({CHAT, MESSAGES, RESPONSES})
# Not embeddings: another model's vectors would quietly spoil the index that they go into.
INFERENCE = CHECKED | {b"POST /v1/completions"}
KNOWN = INFERENCE | {MODELS}
# These keep the engine's core idle.
TOKENIZING = frozenset({b"POST /tokenize", b"POST /detokenize", b"POST /v1/messages/count_tokens"})
