"""What makes training fast on each kind of device."""
