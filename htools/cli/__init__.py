"""The entry point, which the launchers that are installed on masters import from here."""
