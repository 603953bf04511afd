"""What the tutorials of SystemDS import."""
