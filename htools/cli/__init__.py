"""The entry point. It has a package of its own since the launchers that are installed on masters import it from here."""
