"""What users write: a graph of vector-valued nodes, and its plain meaning."""
