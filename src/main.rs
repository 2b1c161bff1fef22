//! The `esper-sim` command.

fn main() -> std::process::ExitCode {
    esper_sim::cli::main()
}
