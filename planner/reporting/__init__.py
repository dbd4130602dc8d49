"""Plans and their measurements as tables, text and pictures."""
