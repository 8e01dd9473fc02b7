"""Networks. No files and no training loops."""
