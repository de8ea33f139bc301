"""Arrays, files and folders, turned into checked feeds and labels."""
