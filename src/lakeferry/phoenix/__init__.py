"""Loading table files into Phoenix: read, convert, encode, send."""
