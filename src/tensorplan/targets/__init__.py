"""The targets of `quantize`: what each one runs, and how a file for it is made and confirmed."""
