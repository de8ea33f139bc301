"""Tables of texts, labels and class names, in the formats that people save them in."""
