"""What networks and files are held to: bounds on their size, and their envelope's values."""
