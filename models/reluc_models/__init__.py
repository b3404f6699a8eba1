"""What users describe: envelopes, their evaluation, their files, and the models that produce them."""
