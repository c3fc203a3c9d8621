"""The subcommands of `pumice`, a file each."""
