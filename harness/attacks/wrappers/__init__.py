"""Attacks that other people wrote: Foolbox's and users'."""
