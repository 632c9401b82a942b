"""The file format and its tables. `chunks` needs only the standard library, so `record` starts fast."""
