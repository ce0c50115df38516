"""A proxy on loopback that reads each response on its way from the API to the client."""
