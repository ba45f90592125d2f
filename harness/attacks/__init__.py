"""The attacks that belong to no one domain. `protocol` holds their contract."""
