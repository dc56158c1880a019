"""Reading files as trees of text that know their lines, and reading typed values from them."""
