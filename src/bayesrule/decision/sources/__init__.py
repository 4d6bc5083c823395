"""Read a posterior source, exact or sampled, and estimate its Monte Carlo error."""
