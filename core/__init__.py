"""Spaces, chunks, networks, snapshots, settings and errors: what every other layer shares."""
