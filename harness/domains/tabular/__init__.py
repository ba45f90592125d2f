"""The one reader of tabular files, for lists of images, texts, tables and rates. It does not import torch.

`sheet.read_sheet` finds the header and the rows of delimited text, with the help of the caller's `Layout`.
`records.read_records` gives the named columns of a file in any format. Bad input raises ValueError, with a message
that goes on from the file's name.
"""
