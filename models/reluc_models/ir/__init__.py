"""The program: an envelope as numbered scalar values, and the passes over it."""
