"""Compressed matrices: making one (`encoding`), work on codes (`on_codes`), and the builtins (`compress`)."""
