"""HTML pages that need no other file and no network, and can be read without scripts."""
