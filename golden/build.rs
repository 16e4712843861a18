//! Embeds the folders afresh when a file is added or removed, which the compiler alone would not notice.

fn main() {
    println!("cargo::rerun-if-changed=.");
}
