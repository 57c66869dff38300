fn main() -> std::process::ExitCode {
    kube_settle::cli::main()
}
