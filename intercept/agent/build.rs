//! Link options of the interceptor.

fn main() {
    // It leaves behind a thread, exit handlers and function pointers, so `dlclose` must not unmap it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
