"""Tables of rates that users type in."""
