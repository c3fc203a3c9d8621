"""`pumice status`: asks the running agent for its report, and shows it."""
