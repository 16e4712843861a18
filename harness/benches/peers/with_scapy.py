"""Prints how many frames Scapy builds a second, how many it parses, and one of them."""

from collections.abc import Callable
from timeit import repeat

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

FRAMES = 500


def build() -> bytes:
    ethernet = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    network = IP(src="192.0.2.1", dst="192.0.2.2", flags="DF") / UDP(sport=49152, dport=4791, chksum=0)
    return bytes(ethernet / network / BTH(opcode=4, dqpn=17) / bytes(256))


def rate(job: Callable[[], object]) -> float:
    return FRAMES / min(repeat(job, number=FRAMES, repeat=5))


frame = build()
print(rate(build), rate(lambda: Ether(frame)[BTH]), frame.hex())
