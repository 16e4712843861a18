"""Serves a simulated RoCE device to rocedrill: subclass `Device`, and await `serve`."""

from .device import Connection, Device, Refused, Region, Step
from .server import serve

__all__ = ["Connection", "Device", "Refused", "Region", "Step", "serve"]
