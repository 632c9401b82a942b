"""Says who waited for whom, and whom a pool worked for."""
