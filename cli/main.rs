//! The `gputap` command.

fn main() -> std::process::ExitCode {
    gputap::main(gputap::Registry::default())
}
