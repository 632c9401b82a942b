"""Reads machine code for signs of busy-waiting. docs/spin.md gives the rules."""
