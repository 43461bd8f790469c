"""What to run: the specification, its expansion into trials, keys, search and ranking. No I/O."""
