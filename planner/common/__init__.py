"""What any of the packages may use: paths as people give them, and numbers as they read them."""
