"""From the model that a spec asks for to a stored, checked and loaded one."""
