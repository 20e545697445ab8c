//! How much memory the process really holds.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const INTERVAL: Duration = Duration::from_millis(10);

fn resident(system: &mut System) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Some(system.process(pid)?.memory())
}

/// The most that the process has ever held, which only Linux tells.
fn high_water() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod glibc {
    use std::ffi::c_int;

    pub const M_ARENA_MAX: c_int = -8;

    // SAFETY: these are glibc's signatures, and neither call touches memory that is in use.
    unsafe extern "C" {
        pub safe fn malloc_trim(keep: usize) -> c_int;
        pub safe fn mallopt(option: c_int, value: c_int) -> c_int;
    }
}

/// Makes all threads of the process allocate from one heap. Call it before any other thread starts.
///
/// Otherwise glibc keeps tens of MiB of freed memory for each thread, which no later step can use.
pub fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::mallopt(glibc::M_ARENA_MAX, 1);
}

/// Gives freed memory back to the system.
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::malloc_trim(0);
}

/// Runs `work`, and also returns the process's highest resident memory meanwhile, if the system tells.
///
/// It is sampled every 10 ms. On Linux, a peak that passes all earlier ones is never missed.
pub fn with_peak_memory<T>(work: impl FnOnce() -> T) -> (T, Option<u64>) {
    let before = high_water();
    std::thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let sampler = std::thread::Builder::new().spawn_scoped(scope, move || {
            let mut system = System::new().ok()?;
            let mut peak = resident(&mut system);
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(resident(&mut system));
            }
            peak
        });
        let output = work();
        drop(running);
        let sampled = sampler.ok().and_then(|sampler| sampler.join().ok()).flatten();
        (output, sampled.max(high_water().filter(|&after| Some(after) > before)))
    })
}
