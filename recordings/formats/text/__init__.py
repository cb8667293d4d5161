"""Delimited text tables. This is the format of any file that no other format claims."""

from recordings.formats import FileFormat
lazy from recordings.formats.text import table, writer

FORMAT = FileFormat(
    name="text",
    load=lambda path, context: table.load_table(path, context),
    suffixes=(".csv", ".mat"),
    save=lambda recording, path: writer.save_csv(recording, path),
)
