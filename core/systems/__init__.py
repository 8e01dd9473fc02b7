"""Systems, the personas they yield, and the table of recipes."""
