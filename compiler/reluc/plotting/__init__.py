"""Pictures of envelopes and networks. `plot` is in figure.py, and the other files draw its panels."""
