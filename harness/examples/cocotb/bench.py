"""A cocotb bench that serves write_responder.v to rocedrill. Run as a program, it builds the core and simulates it."""

import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cocotb
from cocotb.simtime import get_sim_time
from cocotb.triggers import Timer
from cocotb_tools.runner import get_runner

from rocedrill_sim import Connection, Device, Refused, Region, Step, serve

HALF_PERIOD_NS = 2
REGIONS = 4
QPN = 0x11


@dataclass
class Slot:
    """A row of the core's region table."""

    region: Region
    pd: int
    writable: bool


class WriteResponder(Device):
    """Drives the core's streams and settings, and plays the memory behind it."""

    name = "write_responder.v"
    capabilities = {
        "features": ["responder", "write", "configuration", "memory", "qp-state", "protection-domains"],
        "max_mtu": 1024,
        "max_qps": 1,
        "max_region": 1 << 16,
    }

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.slots: list[Slot] = []
        self.inbound: deque[tuple[int, bool]] = deque()
        self.outbound = bytearray()
        self.qp_pd: int | None = None
        self.state = "reset"
        self.restarting = True
        dut.qpn.value = QPN
        dut.m_axis_tready.value = 1

    def reset(self) -> None:
        self.slots.clear()
        self.inbound.clear()
        self.outbound.clear()
        self.qp_pd = None
        self.restarting = True
        self.set_state(QPN, "reset")

    def create_region(self, pd: int, size: int, access: list[str]) -> Region:
        index = len(self.slots)
        if index == REGIONS:
            raise Refused(f"the core has {REGIONS} regions")
        region = Region(address=(index + 1) << 32, rkey=0x1000 + index, data=bytearray(size))
        self.slots.append(Slot(region, pd, "write" in access))
        self.load_regions()
        return region

    def revoke_region(self, region: Region) -> None:
        for slot in self.slots:
            slot.writable &= slot.region is not region
        self.load_regions()

    def load_regions(self) -> None:
        slots = list(enumerate(self.slots))
        self.dut.region_writable.value = sum((slot.writable and slot.pd == self.qp_pd) << i for i, slot in slots)
        self.dut.region_key.value = sum(slot.region.rkey << 32 * i for i, slot in slots)
        self.dut.region_start.value = sum(slot.region.address << 64 * i for i, slot in slots)
        self.dut.region_size.value = sum(len(slot.region.data) << 64 * i for i, slot in slots)

    def create_qp(self, pd: int) -> int:
        if self.qp_pd is not None:
            raise Refused("the core has one QP")
        self.qp_pd = pd
        self.load_regions()
        return QPN

    def connect(self, qpn: int, connection: Connection) -> None:
        print(f"{now()} ns: connected to QP {connection.remote_qpn:#x}, expecting PSN {connection.receive_psn:#x}")
        self.dut.remote_qpn.value = connection.remote_qpn
        self.dut.first_psn.value = connection.receive_psn
        self.dut.pkey.value = connection.pkey
        self.dut.mtu.value = connection.mtu
        self.dut.qp_writable.value = "write" in connection.access
        self.restarting = True

    def set_state(self, qpn: int, state: str) -> None:
        self.state = state
        self.dut.qp_ready.value = state in ("rtr", "rts")

    def states(self) -> dict[int, str]:
        failed = not self.restarting and self.dut.failed.value
        return {} if self.qp_pd is None else {QPN: "error" if failed else self.state}

    def deliver(self, frame: bytes) -> None:
        self.inbound.extend((byte, index == len(frame) - 1) for index, byte in enumerate(frame))

    async def step(self, until: int) -> Step:
        while now() < until:
            if not (self.restarting or self.inbound or self.dut.busy.value):
                # The core has no timers, so its clock can stop while it is idle.
                await Timer(until - now(), "ns")
            elif frame := await self.cycle():
                return Step(now(), [frame])
        return Step(now())

    async def cycle(self) -> bytes | None:
        """Runs one clock cycle, and returns the packet that it completes, if any."""
        dut, frame = self.dut, None
        dut.clk.value = 0
        dut.restart.value = self.restarting
        dut.s_axis_tvalid.value = bool(self.inbound)
        if self.inbound:
            dut.s_axis_tdata.value, dut.s_axis_tlast.value = self.inbound[0]
        await Timer(HALF_PERIOD_NS, "ns")
        if not self.restarting:
            if self.inbound and dut.s_axis_tready.value:
                self.inbound.popleft()
            if dut.mem_valid.value:
                self.store(int(dut.mem_address.value), int(dut.mem_data.value))
            if dut.m_axis_tvalid.value:
                self.outbound.append(int(dut.m_axis_tdata.value))
                if dut.m_axis_tlast.value:
                    frame, self.outbound = bytes(self.outbound), bytearray()
        dut.clk.value = 1
        await Timer(HALF_PERIOD_NS, "ns")
        self.restarting = False
        return frame

    def store(self, address: int, byte: int) -> None:
        for slot in self.slots:
            if 0 <= address - slot.region.address < len(slot.region.data):
                slot.region.data[address - slot.region.address] = byte
                return
        for slot in self.slots:
            slot.region.stray = True


def now() -> int:
    return int(get_sim_time("ns"))


@cocotb.test()
async def conformance(dut: Any) -> None:
    await serve(WriteResponder(dut))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as build:
        runner = get_runner("icarus")
        source = Path(__file__).with_name("write_responder.v")
        runner.build(sources=[source], hdl_toplevel="write_responder", build_dir=build)
        runner.test(hdl_toplevel="write_responder", test_module="bench", build_dir=build)
