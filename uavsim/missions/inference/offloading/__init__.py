"""The `offload` action: requests that run on a commanded host, whole or in two parts, without the solver."""
