"""`pumice doctor`: facts are gathered once, and then judged by pure checks."""
