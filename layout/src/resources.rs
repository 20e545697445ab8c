use std::num::NonZeroUsize;
use std::path::PathBuf;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{ByteSize, SettingError, from_environment, parse_memory};

/// What one operation may use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resources {
    /// The cap on its resident memory, in bytes.
    pub memory: u64,
    /// The part of that cap which earlier steps still hold.
    pub held: u64,
    /// The most worker threads.
    pub threads: usize,
    /// Where it spills what does not fit.
    pub tmp_dir: PathBuf,
}

/// A step that cannot run within the budget.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{step} needs {} ({needed} bytes), but the memory budget is {}: raise --mem-budget{}",
    ByteSize(*.needed), ByteSize(*.limit), .remedy.as_ref().map_or(String::new(), |remedy| format!(", or {remedy}"))
)]
pub struct OverBudget {
    /// The step, with its sizes.
    pub step: String,
    /// The bytes that it needs with one worker.
    pub needed: u64,
    /// The budget.
    pub limit: u64,
    /// Another way out, if there is one.
    pub remedy: Option<String>,
}

impl Resources {
    /// Takes each limit from its argument, else from `CYTEARC_MEM_BUDGET` or `CYTEARC_WORKERS`, else
    /// from the machine: three quarters of its memory, and the cores that this process may use.
    pub fn resolve(memory: Option<&str>, threads: Option<usize>) -> Result<Self, SettingError> {
        let parse = |text: &str| parse_memory(text, detected_memory);
        let memory = match memory {
            Some(text) => parse(text)?,
            None => from_environment("CYTEARC_MEM_BUDGET", parse)?.unwrap_or_else(|| detected_memory() / 4 * 3),
        };
        let threads = match threads {
            Some(threads) => parse_threads(&threads.to_string())?,
            None => from_environment("CYTEARC_WORKERS", parse_threads)?
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get)),
        };
        Ok(Self { memory, held: 0, threads, tmp_dir: std::env::temp_dir() })
    }

    /// The memory that is left for the next step.
    pub fn free(&self) -> u64 {
        self.memory.saturating_sub(self.held)
    }

    /// The most workers, up to `threads`, that fit when each holds `each` bytes beside `shared` bytes.
    pub fn workers_for(&self, shared: u64, each: u64, step: impl FnOnce() -> String) -> Result<usize, OverBudget> {
        let needed = self.held.saturating_add(shared).saturating_add(each);
        match self.free().saturating_sub(shared) / each.max(1) {
            0 => Err(OverBudget { step: step(), needed, limit: self.memory, remedy: None }),
            workers => Ok(self.threads.min(workers as usize)),
        }
    }

    /// Refuses a step that holds more than the budget.
    pub fn admit(&self, bytes: u64, step: impl FnOnce() -> String) -> Result<(), OverBudget> {
        self.workers_for(0, bytes, step).map(drop)
    }
}

fn parse_threads(text: &str) -> Result<usize, SettingError> {
    const MOST: usize = 4096;
    let threads = text.trim().parse().ok().filter(|threads| (1..=MOST).contains(threads));
    threads.ok_or_else(|| SettingError(format!("'{text}' is not a worker count: give a number from 1 to {MOST}")))
}

/// The machine's memory, or this process's cgroup limit if that is lower.
pub fn detected_memory() -> u64 {
    const ASSUMED: u64 = 8 << 30;
    let Ok(mut system) = System::new() else { return ASSUMED };
    system.refresh_memory();
    let limit = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    let physical = Some(system.total_memory()).filter(|&bytes| bytes > 0).unwrap_or(ASSUMED);
    limit.map_or(physical, |limit| limit.total_memory.min(physical))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workers_shrink_to_fit_and_one_must() {
        let resources = Resources::resolve(Some("100M"), Some(8)).unwrap();
        let workers = |shared: u64, each: u64| resources.workers_for(shared << 20, each << 20, || "sorting".into());
        assert_eq!((workers(0, 1), workers(40, 20)), (Ok(8), Ok(3)));
        let message = workers(90, 20).unwrap_err().to_string();
        assert!(message.starts_with("sorting needs 110.0 MiB (115343360 bytes), but the memory budget is 100.0 MiB"));
        assert!(Resources::resolve(None, Some(0)).is_err());
    }
}
