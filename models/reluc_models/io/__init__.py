"""Reading envelopes from files. Start at reading.py, which has the table of formats."""
