"""What a test bench implements. Times are nanoseconds, and names are those of the control protocol."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


class Refused(Exception):
    """The device cannot do what was asked. The harness is told why, and carries on."""


@dataclass
class Region:
    """Registered memory. The bench keeps `data` up to date, and sets `stray` on a write outside every region."""

    address: int
    rkey: int
    data: bytearray
    stray: bool = False


@dataclass(frozen=True)
class Connection:
    """The settings of a QP. `path` holds its addresses, for cores that write their own IP headers."""

    remote_qpn: int
    mtu: int
    receive_psn: int
    send_psn: int
    access: list[str]
    pkey: int
    rnr_timer: int
    timeout: int
    retry: int
    rnr_retry: int
    max_rd_atomic: int
    max_dest_rd_atomic: int
    path: Json


@dataclass(frozen=True)
class Step:
    """The clock at the end of a step, and the frames that have just left."""

    now: int
    frames: list[bytes] = field(default_factory=list)


class Device(ABC):
    """A simulated device. Only `step` may let simulated time pass."""

    #: Its name in reports.
    name: str
    #: What it has, such as `{"features": ["responder", "write"], "max_mtu": 1024}`.
    capabilities: Json

    @abstractmethod
    def reset(self) -> None:
        """Forgets every QP and region."""

    @abstractmethod
    def create_region(self, pd: int, size: int, access: list[str]) -> Region:
        """Registers zeroed memory at an address aligned to 4096."""

    @abstractmethod
    def revoke_region(self, region: Region) -> None:
        """Makes a region's key invalid."""

    @abstractmethod
    def create_qp(self, pd: int) -> int:
        """Makes a QP in Reset, and returns its number."""

    @abstractmethod
    def connect(self, qpn: int, connection: Connection) -> None:
        """Wipes a QP and gives it settings. A call of `set_state` follows."""

    @abstractmethod
    def set_state(self, qpn: int, state: str) -> None:
        """Moves a QP to `init`, `rtr`, `rts` or `error`."""

    @abstractmethod
    def states(self) -> dict[int, str]:
        """The state of every QP, by number."""

    @abstractmethod
    def deliver(self, frame: bytes) -> None:
        """Queues a frame that arrives now."""

    @abstractmethod
    async def step(self, until: int) -> Step:
        """Runs until a frame leaves or the clock reaches `until`."""

    def completions(self) -> list[Json]:
        """The completions since the last call."""
        return []

    def other(self, request: Json) -> Json:
        """Answers any other request, such as `post-send`, with a whole reply."""
        raise Refused(f"{self.name} does not serve {request['request']}")
