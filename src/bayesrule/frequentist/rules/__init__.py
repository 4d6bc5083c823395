"""Decision rules, and the adapters that call a user's rule on many data sets."""
