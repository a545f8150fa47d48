"""The batch of documents, and the validation of its ids, texts, vectors and metadata."""
