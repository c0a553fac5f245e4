"""The lower layers of the MegEngine API, which programs reach into."""
