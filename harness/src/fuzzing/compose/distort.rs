//! Changes to one frame, in either role: those for which it must be dropped, and those that must not matter.

use roce_spec::wire::{Framing, Opcode};

use super::Composer;
use crate::fuzzing::conversation::{Head, Line};

const UC_SERVICE: u8 = 0x20;

impl Composer<'_> {
    /// A copy of a frame that must be dropped before its PSN is looked at.
    pub(super) fn spoiled(&mut self, line: &Line) -> Line {
        let (line, dice, framing) = (line.clone().taking(0), &mut *self.dice, self.ground.framing);
        match (dice.below(16), framing) {
            (0, _) => line.with("tver", 1 + dice.below(15)),
            (1, _) => line.with("dqpn", dice.pick(&["unknown", "0"])),
            (2, _) => line.with("pkey", dice.pick(&[0x8123, 0, 0x8000, 0x7FFE])),
            (3, _) => line.with(dice.pick(&["src", "dst"]), "stranger"),
            (4, _) => line.with("as", if framing == Framing::V1 { "v2" } else { "v1" }),
            (5, _) if matches!(line.head, Head::Send(_)) && line.number("len") <= self.mtu => {
                Line { head: Head::Send(Opcode(line.opcode().0 | dice.pick(&[UC_SERVICE, 0x40, 0x60, 0xA0]))), ..line }
            }
            (6, _) => line.with("ip-version", dice.pick(&[5, 0, 15])),
            (7, _) => line.with("proto", dice.pick(&[253, 254])),
            (8, _) => line.with("ip-len", dice.pick(&["+4", "+64", "-4"])),
            (9, Framing::Ipv4 | Framing::Ipv6) => line.with("udp-len", dice.pick(&["+4", "-4", "8"])),
            (10, Framing::Ipv4 | Framing::Ipv6) => line.with("dport", dice.pick(&[4790, 4792])),
            (11 | 12, Framing::Ipv4) => match dice.below(5) {
                0 => line.with("ip-options", "01010100"),
                1 => line.with("ip-flags", dice.pick(&[0, 6, 1, 3])),
                2 => line.with("frag", 1 + dice.below(100)),
                3 => line.with("ihl", dice.pick(&[4, 6])),
                _ => line.with("ip-sum", 0xBAD),
            },
            (13, _) => line.with("truncate", 3 + dice.below(40)),
            _ => line.with("icrc", dice.pick(&["bad", "byte-swapped", "unmasked", "crc32c", "zero"])),
        }
    }

    /// A copy of a frame that is too short for its own headers or pad, or has a ragged length.
    pub(super) fn truncated(&mut self, line: &Line) -> Line {
        let line = line.clone().taking(0).with("len", 0);
        match self.dice.below(3) {
            0 => line.with("pad", "none").with("padcnt", 1 + self.dice.below(3)),
            1 => line.with("cut", 4 * (1 + self.dice.below(4))),
            _ => line.with("cut", 1 + self.dice.below(12)),
        }
    }

    /// A frame that is unusual in a way that a receiver must put up with.
    pub(super) fn disguised(&mut self, line: Line) -> Line {
        let (dice, is_v2) = (&mut *self.dice, self.ground.framing != Framing::V1);
        let has_payload = line.opcode() != Opcode::READ;
        match dice.below(12) {
            0 => line.with("resv6", 1 + dice.below(63)),
            1 => line.with("resv7", 1 + dice.below(127)),
            2 => line.flag_if(true, dice.pick(&["fecn", "becn", "se"])),
            3 if is_v2 => line.with("sport", dice.pick(&[0, 1, 4791, 0x8000, 0xFFFF])),
            4 => line.with("ecn", 1 + dice.below(3)),
            5 => line.with("dscp", dice.below(64)).with("ttl", 1 + dice.below(255)),
            6 => line.with("ip-id", dice.below(0xFFFF)).with("flow", dice.below(0xFFFF)),
            7 if is_v2 => line.with("udp-sum", "correct"),
            8 => line.with("pkey", 0x7FFF),
            _ if has_payload && !line.number("len").is_multiple_of(4) => {
                let pad = &"a5c3e7"[..2 * (4 - line.number("len") as usize % 4)];
                line.with("pad", pad)
            }
            _ => line.with("migreq", 0),
        }
    }
}
