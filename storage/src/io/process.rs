use std::sync::OnceLock;

/// A value of which each process has its own.
///
/// A forked child inherits its parent's locks, sockets and queues, but not the threads that serve them. So it
/// neither uses nor drops the parent's value.
pub(super) struct PerProcess<T>(OnceLock<Box<Link<T>>>);

struct Link<T> {
    process: u32,
    value: T,
    child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// This process's value. If two threads make one, the later is dropped.
    pub fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        let process = std::process::id();
        match self.0.get() {
            Some(link) if link.process == process && link.child.0.get().is_none() => Ok(&link.value),
            Some(link) => link.child.get_or_make(make),
            None => {
                let link = Box::new(Link { process, value: make()?, child: Self::new() });
                Ok(&self.0.get_or_init(|| link).value)
            }
        }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        let Ok(value) = self.get_or_make(|| Ok::<_, std::convert::Infallible>(T::default()));
        value
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if let Some(mut link) = self.0.take()
            && link.process != std::process::id()
        {
            drop(std::mem::replace(&mut link.child, Self::new()));
            std::mem::forget(link);
        }
    }
}
