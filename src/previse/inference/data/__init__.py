"""Data as the model sees it: tables, columns, labels and evidence."""
