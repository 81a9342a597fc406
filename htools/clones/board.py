"""Where pickled plans look for their room."""

from htools.clones.placement.state import Boundless as Boundless
