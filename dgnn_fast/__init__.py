"""Fast learning on graphs that change over time."""

from pkgutil import extend_path

# Lets a checkout that shadows the installed package find the installed binaries.
__path__ = extend_path(__path__, __name__)
__version__ = "0.1.0"
