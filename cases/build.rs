//! Rebuilds the crate when a script is added, changed or removed.

fn main() {
    println!("cargo::rerun-if-changed=.");
}
