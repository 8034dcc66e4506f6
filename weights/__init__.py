"""The shipped model and its checkpoint. A package, so that one look-up finds them in a wheel and in a checkout."""
