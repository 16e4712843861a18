//! The adapter for Wireshark's dissector.

use super::{FIELDS, Reading};

/// Only a column shows the name that Wireshark has for a value.
const OPCODE_COLUMN: &str = r#"gui.column.format:"opcode","%Cus:infiniband.bth.opcode:0:R""#;
/// Wireshark prints these as bare hexadecimal bytes.
const BYTE_FIELDS: [&str; 2] = ["imm", "inv"];

pub(super) fn command() -> Vec<String> {
    let fields = FIELDS.iter().flat_map(|field| field.wireshark).flat_map(|name| ["-e", name]);
    let start = ["tshark", "-n", "-r", "-", "-o", OPCODE_COLUMN, "-T", "fields", "-E", "occurrence=f"];
    start.into_iter().chain(fields).map(String::from).collect()
}

pub(super) fn reading(line: &str) -> Reading {
    let mut cells = line.split('\t');
    let values = FIELDS.iter().filter_map(|field| {
        let own: Vec<_> = cells.by_ref().take(field.wireshark.len()).collect();
        let text = own.into_iter().find(|text| !text.is_empty())?;
        let value = match text {
            _ if field.name == "bth.opcode.known" => is_named(text).into(),
            "True" => 1,
            "False" => 0,
            _ if BYTE_FIELDS.contains(&field.name) || text.starts_with("0x") => {
                u64::from_str_radix(&text.trim_start_matches("0x").replace(':', ""), 16).ok()?
            }
            _ => text.parse().ok()?,
        };
        Some((field.name, value))
    });
    values.collect()
}

fn is_named(opcode: &str) -> bool {
    !opcode.starts_with("Unknown") && opcode.starts_with(char::is_alphabetic)
}
