"""Reading envelopes from files. Each format is one module with a `read` function."""
