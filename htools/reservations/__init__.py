"""Advance reservations of nodes and licences, after Slurm's, as pure functions over a `Book`.

`hail` loads part of this package on every call, so nothing is imported here. The entry points are
`changes` (create, update, delete), `upkeep` (the periodic pass), `access`, `jobs` and `earliest`.
"""
