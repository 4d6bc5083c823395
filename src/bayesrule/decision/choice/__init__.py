"""Choice among named actions, and the value of information."""
