"""The scenarios and studies that ship with uavsim."""
