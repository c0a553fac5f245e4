"""The CUDA back end: generated CUDA C and library calls, behind the driver in `driver.py`."""
