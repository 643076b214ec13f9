"""Study results, and the files written from them."""
