"""The HTTP service. A request passes through `middleware`, `routes`, `uploads` and `capacity` to the `Inspector`."""
