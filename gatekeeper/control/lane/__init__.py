"""All that touches production: the journal, the drain, the swap and the way back."""
