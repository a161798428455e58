"""The stages of the search for small dense subgraphs."""
