"""Where torchrun has put this process. Finding that out does not import torch."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass

import psutil

from kgeflow.errors import InputError


@dataclass(frozen=True)
class Seat:
    rank: int
    size: int
    local_rank: int  # among the ranks on this host
    local_size: int
    address: str  # of the rendezvous
    port: int

    @classmethod
    def find(cls) -> "Seat | None":
        """None for a process that is on its own."""
        environment = os.environ
        if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= environment.keys():
            return None
        try:
            seat = cls(
                rank=int(environment["RANK"]),
                size=int(environment["WORLD_SIZE"]),
                local_rank=int(environment.get("LOCAL_RANK", 0)),
                local_size=int(environment.get("LOCAL_WORLD_SIZE", 1)),
                address=environment["MASTER_ADDR"],
                port=int(environment["MASTER_PORT"]),
            )
        except ValueError as error:
            raise InputError(
                f"One of torchrun's variables, such as RANK, is not a number: {error}. Unset it."
            ) from error
        return seat if seat.size > 1 else None

    def interface(self) -> str | None:
        """The one that leads to the rendezvous. gloo would go by the host's name, which is often
        loopback."""
        with suppress(OSError):
            family, *_, target = socket.getaddrinfo(self.address, self.port)[0]
            with socket.socket(family, socket.SOCK_DGRAM) as probe:
                probe.connect(target)  # sends nothing
                own = probe.getsockname()[0]
            for name, addresses in psutil.net_if_addrs().items():
                if any(each.address == own for each in addresses):
                    return str(name)
        return None
