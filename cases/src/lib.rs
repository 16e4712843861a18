//! The conformance cases that rocedrill embeds: every `*.drill` script in this crate's folders.

use include_dir::{Dir, include_dir};

static ROOT: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR");

/// The id and text of every case, in order of id. An id is the script's path without its extension.
pub fn all() -> Vec<(String, &'static str)> {
    let mut cases = Vec::new();
    let mut folders = vec![&ROOT];
    while let Some(folder) = folders.pop() {
        folders.extend(folder.dirs());
        cases.extend(folder.files().filter_map(|file| {
            let id = file.path().to_str()?.strip_suffix(".drill")?;
            // A script that is not UTF-8 comes out empty, which the parser refuses.
            Some((id.replace('\\', "/"), file.contents_utf8().unwrap_or_default()))
        }));
    }
    cases.sort();
    cases
}
