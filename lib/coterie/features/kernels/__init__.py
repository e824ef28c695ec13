"""Words, lexicons and topics, over plain arrays."""
