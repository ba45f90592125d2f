"""Results as people read them. `wording` makes a list of `blocks` of each, and `formats` renders any such list."""
