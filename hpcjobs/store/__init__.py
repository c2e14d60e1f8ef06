"""The run folders and their records, as the login node reads and tends them."""
