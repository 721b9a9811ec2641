"""Two trees in, one result out. Knows no file format and prints nothing."""
