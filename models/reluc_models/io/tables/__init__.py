"""Tables of pieces, cuts, points, data and results. Start at opening.py to read one, and writing.py to write one."""
