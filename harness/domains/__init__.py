"""What a sample is. Each domain has its data, threats, attacks, corruptions and display."""
