"""NumPy's, DLPack's and other libraries' arrays, on their way in and out."""
