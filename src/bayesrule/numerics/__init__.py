"""General numerical methods on plain arrays. Nothing here depends on a distribution or a loss."""
