//! The golden traces and baselines that rocedrill embeds, one folder per target.

use std::path::Path;

use include_dir::{Dir, include_dir};

static ROOT: Dir = include_dir!("$CARGO_MANIFEST_DIR");

/// The name of each target's folder.
pub fn targets() -> impl Iterator<Item = &'static str> {
    ROOT.dirs().filter_map(|folder| folder.path().to_str()).filter(|name| *name != "src")
}

/// The content of every file of a target, by its path within the target's folder.
pub fn files(target: &str) -> Option<impl Iterator<Item = (&'static Path, &'static [u8])> + use<>> {
    let target = targets().find(|name| *name == target)?;
    let mut folders = vec![ROOT.get_dir(target)?];
    let files = std::iter::from_fn(move || folders.pop().inspect(|folder| folders.extend(folder.dirs())));
    Some(
        files
            .flat_map(Dir::files)
            .filter_map(move |file| Some((file.path().strip_prefix(target).ok()?, file.contents()))),
    )
}
