"""One circuit builder for each architecture."""
