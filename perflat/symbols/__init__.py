"""Names for native code, and what its instructions say about spinning."""
