"""Copies ranks' output to the launcher's: `tagging` tags lines, `writer` writes, `spool` queues."""
