"""The words, tables and script of Ganeti's hbal."""
