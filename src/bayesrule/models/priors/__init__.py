"""Read and validate the priors that the constructors take."""
