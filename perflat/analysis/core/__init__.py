"""The Profile that every later stage reads, and the arithmetic on columns, intervals and trees beneath it."""
