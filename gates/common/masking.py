"""Keeps keys out of what is quoted."""


def mask(text: str, *secrets: str | None) -> str:
    """Replaces the secrets in a text, since programs and servers repeat keys in their errors."""
    for secret in secrets:
        text = text.replace(secret, "[redacted]") if secret and len(secret) >= 6 else text
    return text
