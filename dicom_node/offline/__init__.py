"""`retinode analyze`: studies from files and folders, with no service."""
