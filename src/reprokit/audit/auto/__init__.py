"""`auto`: holds all the runs of a case side by side, and writes the rules that a user would."""
