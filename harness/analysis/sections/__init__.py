"""The sections of a report. Each module holds its rows, how they are computed, and how they are shown."""
