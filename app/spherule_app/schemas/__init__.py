"""What requests hold and replies look like. Corpora, jobs and models are their own records."""
