"""Trace a user's callback by operator overloading, to find its breakpoints and to vectorise it."""
