"""Many small linear programs, and the questions about polytopes that they answer."""
