"""A fit as one netCDF file. docs/saved-fits.md specifies the format."""
