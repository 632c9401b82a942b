"""`make conformance DATA=FOLDER`: holds perflat against other people's recordings, which stay out of the project.

FOLDER has a subfolder for each sort of data, and a README.md with a section of the same name. That section's tables
say what each file holds. Each sort has a module here, with `check(folder, expected)`, and a line in `__main__.CHECKS`.
"""
