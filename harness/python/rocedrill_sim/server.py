"""The control protocol: one line of JSON for each request, and one for its reply."""

import json
import os
import socket
from dataclasses import fields

from .device import Connection, Device, Json, Refused, Region

VERSION = 1
SOCKET_VARIABLE = "ROCEDRILL_SOCKET"


async def serve(device: Device) -> None:
    """Answers the harness until it hangs up. Waiting for it blocks, so simulated time stands still."""
    path = os.environ.get(SOCKET_VARIABLE)
    if path is None:
        raise RuntimeError(f"{SOCKET_VARIABLE} is not set: start this bench with `rocedrill run --target FILE`")
    regions: list[Region] = []
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(path)
        for line in channel.makefile("rb"):
            try:
                reply = await _answer(device, regions, json.loads(line))
            except Refused as refusal:
                reply = {"reply": "error", "message": str(refusal)}
            channel.sendall(json.dumps(reply).encode() + b"\n")


async def _answer(device: Device, regions: list[Region], request: Json) -> Json:
    match request["request"]:
        case "hello":
            about = {"identity": {"device": device.name}, "capabilities": device.capabilities}
            return {"reply": "hello", "version": VERSION, **about}
        case "reset":
            regions.clear()
            device.reset()
        case "create-region":
            region = device.create_region(request["pd"], request["size"], request["access"])
            regions.append(region)
            return {"reply": "region", "region": len(regions) - 1, "address": region.address, "rkey": region.rkey}
        case "revoke-region":
            device.revoke_region(_region(regions, request))
        case "write-memory":
            memory, start, data = _region(regions, request).data, request["offset"], bytes.fromhex(request["bytes"])
            if start + len(data) > len(memory):
                raise Refused("the bytes run past the end of the region")
            memory[start : start + len(data)] = data
        case "read-memory":
            region = _region(regions, request)
            return {"reply": "memory", "bytes": region.data.hex(), "stray": region.stray}
        case "create-qp":
            return {"reply": "qp", "qpn": device.create_qp(request["pd"])}
        case "connect":
            values = {"path": request["path"], **request["settings"]}
            device.connect(request["qpn"], Connection(**{f.name: values[f.name] for f in fields(Connection)}))
            device.set_state(request["qpn"], request["state"])
            return {"reply": "connected", "settings": request["settings"]}
        case "set-state":
            device.set_state(request["qpn"], request["state"])
        case "poll":
            qps = [{"qpn": qpn, "state": state} for qpn, state in device.states().items()]
            return {"reply": "activity", "qps": qps, "completions": device.completions()}
        case "frame":
            device.deliver(bytes.fromhex(request["bytes"]))
        case "step":
            step = await device.step(request["until"])
            frames = [{"at": step.now, "bytes": frame.hex()} for frame in step.frames]
            return {"reply": "stepped", "now": step.now, "frames": frames}
        case _:
            return device.other(request)
    return {"reply": "done"}


def _region(regions: list[Region], request: Json) -> Region:
    handle: int = request["region"]
    if not 0 <= handle < len(regions):
        raise Refused(f"there is no region {handle}")
    return regions[handle]
