"""Tables of text: pieces, cuts, points and data."""
