"""One module a format. Each renders any report's blocks, and keeps users' text as text."""
