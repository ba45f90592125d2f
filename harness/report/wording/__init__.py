"""Every sentence, table and chart of the reports. Each report is a function from a result to a list of blocks."""
