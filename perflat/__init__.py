"""perflat says where a program's wall-clock time went."""

__version__ = "0.1.0"
__all__: list[str] = []
