"""Which texts are copies of each other, word for word."""
