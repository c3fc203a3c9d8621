"""The record of online use. It is kept under every policy, so that a switch needs no warm-up."""
