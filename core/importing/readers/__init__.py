"""One reader for each format. Each turns a file or folder into a `Source`."""
