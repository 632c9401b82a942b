"""The first stage: checks a recording's tables, and gives its samples their threads, frames and stacks."""
