use crate::{count, print};
use cytearc_compute::gpu::{self, Gpu};
use cytearc_storage::codecs::simd;
use cytearc_storage::io::IoMode;
use cytearc_storage::layout::{ByteSize, detected_memory};
use cytearc_storage::{Context, Error, Result, choices};

#[derive(clap::Args)]
pub struct Options {
    /// Also run every kernel on both devices, fail on any difference, and time them
    #[arg(long)]
    gpu: bool,
    /// The alleles to time; the default takes about 2 GB in --tmp-dir. With 0, nothing is timed
    #[arg(long, value_name = "N", default_value = "200G", value_parser = count, requires = "gpu")]
    alleles: usize,
}

pub fn run(options: &Options, context: &Context) -> Result<()> {
    let found = |result: Result<String>| {
        result.unwrap_or_else(|error| if let Error::Gpu { problem } = error { problem } else { error.to_string() })
    };
    let (resources, driver) = (&context.resources, gpu::driver_version());
    let card =
        if driver.is_ok() { found(gpu::card().map(|card| card.to_string())) } else { "none without a driver".into() };
    let ring = match IoMode::Uring.effective() {
        IoMode::Uring => "available",
        _ => {
            "not available, so plain calls are used: on Linux, allow it in the container's seccomp profile and in kernel.io_uring_disabled"
        }
    };
    for (name, value) in [
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("SIMD", format!("{}, out of {}", simd::chosen().0, choices(simd::levels().iter().map(|level| level.0)))),
        ("io_uring", ring.into()),
        ("threads", resources.threads.to_string()),
        (
            "memory",
            format!(
                "a budget of {}, out of {} for this process",
                ByteSize(resources.memory),
                ByteSize(detected_memory())
            ),
        ),
        ("spills", resources.tmp_dir.display().to_string()),
        ("driver", found(driver)),
        ("card", card),
        ("nvCOMP", found(gpu::nvcomp_version())),
    ] {
        print(format!("{name:9} {value}"))?;
    }
    if !options.gpu {
        return Ok(());
    }
    Gpu::get()?;
    print(format!("\nThe GPU equals the CPU on all {} inputs.\n", gpu::check_all(context)?))?;
    if options.alleles == 0 {
        return Ok(());
    }
    print(format!("{:14} {:30} {:>10} {:>9} {:>9}", "kernel", "codecs", "G elements", "CPU s", "GPU s"))?;
    for gpu::Timing { kernel, codecs, elements, cpu_seconds, gpu_seconds } in gpu::time_all(options.alleles, context)? {
        print(format!("{kernel:14} {codecs:30} {:10.2} {cpu_seconds:9.3} {gpu_seconds:9.3}", elements as f64 / 1e9))?;
    }
    print("\nIf the GPU won, set CYTEARC_GPU_FROM to that many elements, and --device auto takes it from there up.")?;
    print(
        "For `nearest`, set CYTEARC_GPU_POINTS_FROM to that many points; for `pair_products`, CYTEARC_GPU_PAIRS_FROM.",
    )
}
