"""Turns the timeline into charges: stacks with their share of the wall clock and of the CPUs."""
