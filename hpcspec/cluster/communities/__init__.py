"""Communities of high modularity, by multilevel moves that are alike on any number of ranks."""
