"""Pictures of envelopes and networks."""
