"""Error rates of tests and coverage of Monte Carlo standard errors, over many seeded runs."""
