"""Files as trees of text that know their lines, and the values that are read from them."""
