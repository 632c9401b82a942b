"""What this machine allows and limits, and the advice that follows from it."""
