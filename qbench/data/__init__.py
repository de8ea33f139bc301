"""Reading arrays, files and folders into checked model inputs (feeds) and labels."""
