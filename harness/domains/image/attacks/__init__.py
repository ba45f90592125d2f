"""The attacks that work on images only."""
