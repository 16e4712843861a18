//! Compiles the C shims and links rdma-core.

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let shims = std::fs::read_dir("shim").expect("the crate has a shim folder").flatten().map(|entry| entry.path());
    if let Err(error) = cc::Build::new().files(shims).try_compile("shim") {
        println!("cargo::error={error}; try `apt-get install gcc libibverbs-dev librdmacm-dev`");
    }
    println!("cargo::rustc-link-lib=ibverbs");
    println!("cargo::rustc-link-lib=rdmacm");
}
