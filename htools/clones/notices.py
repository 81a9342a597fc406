"""Where pickled plans look for the entries of their notifications."""

from htools.clones.actions.notifications import Party as Party
