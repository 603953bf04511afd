"""How cells are spelled in text."""

# In lower case. These mean "missing" only where a number is expected: NA is also Namibia.
MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "nil", "missing", "?", "-", "--", "\\n")
NUMBER = r"(?i)^[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$"
MARK = "·"  # joins the halves of a cell in a transform's metadata or a detected schema


def quoted(text: str) -> str:
    """A cell as a message shows it."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:60])
    return f'"{shown}{"..." * (len(text) > 60)}"'
