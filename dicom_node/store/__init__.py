"""Files and tables: the truth about every study."""
