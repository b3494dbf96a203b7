//! The `towtank` command.

// A run is mostly small allocations, which this allocator makes much cheaper.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    towtank::__main()
}
