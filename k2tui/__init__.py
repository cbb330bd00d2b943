"""A terminal inspector, command line and consumer library for Cloudflare K2 streams."""

__version__ = "0.2.0"
