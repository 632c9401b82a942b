"""Holds profiles against each other: before and after a change, or the ranks of one job."""
