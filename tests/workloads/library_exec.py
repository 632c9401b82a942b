"""scipy runs exec() while it is imported, and that `<string>` is no code of the user's.

Right result: "Your own lines" has one row, the import below.
"""

import scipy.linalg

print(scipy.linalg.det([[2.0]]))
