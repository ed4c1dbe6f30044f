//! Gives the main thread on Windows the 8 MiB of stack that it has elsewhere, instead of 1 MiB.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = std::env::var("TARGET").unwrap_or_default();
    if target.ends_with("windows-msvc") {
        println!("cargo::rustc-link-arg-bins=/STACK:{}", 8 << 20);
    } else if target.contains("windows-gnu") {
        println!("cargo::rustc-link-arg-bins=-Wl,--stack,{}", 8 << 20);
    }
}
