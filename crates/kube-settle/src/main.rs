/// Objects are held as millions of short strings, for each of which glibc's allocator takes at least 32 bytes.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    kube_settle::cli::main()
}
