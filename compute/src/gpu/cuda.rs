//! The CUDA driver. All calls into it and into nvCOMP are here and in the module below.
#![allow(unsafe_code)]

#[path = "nvcomp.rs"]
mod nvcomp;

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};
use cytearc_storage::layout::ByteSize;
use cytearc_storage::{Error, Result};
use nvcomp::Nvcomp;

use super::{Codec, Decode, Program, failure};

/// The oldest CUDA that loads our PTX, and the oldest card that it is for.
const OLDEST_DRIVER: c_int = 13_000;
const OLDEST_CARD: (i32, i32) = (7, 5);
/// As `THREADS` in the kernels.
const THREADS: u32 = 256;

fn failed(action: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| failure(format!("the driver could not {action} ({:?})", error.0))
}

/// The CUDA version of the driver, if there is one that will do.
pub fn driver_version() -> Result<String> {
    const REMEDY: &str = "install NVIDIA's driver, version 580 or newer";
    let mut version: c_int = 0;
    // SAFETY: this loads the system's own driver library, and calls a function that every version has.
    // cudarc would panic on an absent library or symbol, so both are looked for first.
    unsafe {
        if !sys::is_culib_present() {
            return Err(failure(format!("there is no NVIDIA driver (libcuda.so.1): {REMEDY}")));
        }
        if let Ok(get) = sys::culib().get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDriverGetVersion\0") {
            get(&mut version);
        }
    }
    let name = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        Err(failure(format!("the driver is for {name}, and 13.0 is needed: {REMEDY}")))
    } else {
        Ok(name)
    }
}

/// The version of nvCOMP, and where it is.
pub fn nvcomp_version() -> Result<String> {
    Nvcomp::load().map(|library| library.description)
}

/// A graphics card.
#[derive(Debug, Clone)]
pub struct Card {
    context: Arc<CudaContext>,
    description: String,
}

impl fmt::Display for Card {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.description)
    }
}

/// The first card that `CUDA_VISIBLE_DEVICES` leaves visible.
pub fn card() -> Result<Card> {
    driver_version()?;
    let context = CudaContext::new(0).map_err(|error| {
        failure(format!("the driver found no card to use ({:?}): check `nvidia-smi` and CUDA_VISIBLE_DEVICES", error.0))
    })?;
    let describe = || Ok((context.name()?, context.compute_capability()?, context.mem_get_info()?));
    let (name, (major, minor), (free, total)) = describe().map_err(failed("describe the card"))?;
    if (major, minor) < OLDEST_CARD {
        return Err(failure(format!("the {name} has compute capability {major}.{minor}: use a card with 7.5 or more")));
    }
    let description = format!(
        "{name}, compute capability {major}.{minor}, {} free of {}",
        ByteSize(free as u64),
        ByteSize(total as u64)
    );
    Ok(Card { context, description })
}

/// A card with the libraries to use it.
pub struct Gpu {
    context: Arc<CudaContext>,
    nvcomp: Nvcomp,
    /// The handles of the functions that are loaded. They stay so until the process ends.
    functions: Mutex<HashMap<&'static str, usize>>,
}

impl Gpu {
    /// The process's GPU, which is opened on the first call.
    pub fn get() -> Result<&'static Self> {
        static GPU: OnceLock<std::result::Result<Gpu, String>> = OnceLock::new();
        let open = || Ok(Self { context: card()?.context, nvcomp: Nvcomp::load()?, functions: Mutex::default() });
        let problem = |error| if let Error::Gpu { problem } = error { problem } else { error.to_string() };
        GPU.get_or_init(|| open().map_err(problem)).as_ref().map_err(failure)
    }

    pub(super) fn free_memory(&self) -> Result<usize> {
        self.context.mem_get_info().map(|(free, _)| free).map_err(failed("report its free memory"))
    }

    /// A lane for the calling thread, with these bytes of pinned and of device memory.
    pub(super) fn lane(&'static self, host_len: usize, device_len: usize) -> Result<Lane> {
        assert!(host_len <= device_len);
        // This also makes the context current on this thread, which a lane cannot leave.
        let stream = self.context.new_stream().map_err(failed("create a stream"))?;
        let mut lane =
            Lane { gpu: self, stream, host: std::ptr::null_mut(), host_len, device: 0, device_len, busy: false };
        // SAFETY: the lane owns both allocations and frees them. Flags of 0 keep the host's side cacheable,
        // and it is zeroed before any reference to it exists.
        unsafe {
            lane.device = result::malloc_sync(device_len).map_err(failed("allocate memory on the card"))?;
            lane.host = result::malloc_host(host_len, 0).map_err(failed("pin memory"))?.cast();
            lane.host.write_bytes(0, host_len);
        }
        Ok(lane)
    }

    fn function(&self, program: Program) -> Result<sys::CUfunction> {
        let mut functions = self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        if !functions.contains_key(program.name) {
            let [ptx, name] = [program.ptx, program.name].map(|text| CString::new(text).expect("PTX is text"));
            // SAFETY: both are NUL-terminated, and the module is never unloaded.
            let function = unsafe {
                result::module::load_data(ptx.as_ptr().cast())
                    .and_then(|module| result::module::get_function(module, name))
            };
            functions.insert(program.name, function.map_err(failed("load a kernel"))?.expose_provenance());
        }
        Ok(std::ptr::with_exposed_provenance_mut(functions[program.name]))
    }
}

/// A stream with a pinned buffer and a larger one on the card, whose start mirrors it.
///
/// Work is queued in order and runs while the host goes on. Ranges are offsets in both buffers.
pub(super) struct Lane {
    gpu: &'static Gpu,
    stream: Arc<CudaStream>,
    host: *mut u8,
    host_len: usize,
    device: sys::CUdeviceptr,
    device_len: usize,
    /// Whether queued work may still touch the pinned buffer.
    busy: bool,
}

// SAFETY: it owns its buffers, and the driver's calls may come from any thread on which its context is current.
unsafe impl Send for Lane {}

impl Lane {
    /// Makes it usable on this thread, if another made it.
    pub fn adopt(&self) -> Result<()> {
        self.stream.context().bind_to_thread().map_err(failed("use the card from a thread"))
    }

    /// The pinned buffer, once all queued work is done.
    pub fn host(&mut self) -> Result<&mut [u8]> {
        if self.busy {
            self.stream.synchronize().map_err(failed("finish a batch"))?;
            self.busy = false;
        }
        // SAFETY: the buffer is initialised, and nothing can be queued on it while this borrow lasts.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.host, self.host_len) })
    }

    /// The address on the card of an offset.
    pub fn address(&self, offset: usize) -> u64 {
        assert!(offset <= self.device_len);
        self.device + offset as u64
    }

    /// The two ends of a copy between `bytes` of the pinned buffer and `offset` on the card.
    fn ends(&mut self, bytes: &Range<usize>, offset: usize) -> (*mut u8, u64) {
        assert!(bytes.start <= bytes.end && bytes.end <= self.host_len && offset + bytes.len() <= self.device_len);
        self.busy = true;
        (self.host.wrapping_add(bytes.start), self.address(offset))
    }

    pub fn upload(&mut self, bytes: Range<usize>) -> Result<()> {
        self.upload_to(bytes.clone(), bytes.start)
    }

    pub fn download(&mut self, bytes: Range<usize>) -> Result<()> {
        self.download_from(bytes.clone(), bytes.start)
    }

    pub fn upload_to(&mut self, bytes: Range<usize>, offset: usize) -> Result<()> {
        let (host, device) = self.ends(&bytes, offset);
        // SAFETY: the range lies in both buffers, which `host` and `drop` leave alone until the copy is done.
        unsafe { sys::cuMemcpyHtoDAsync_v2(device, host.cast(), bytes.len(), self.stream.cu_stream()) }
            .result()
            .map_err(failed("copy to the card"))
    }

    pub fn download_from(&mut self, bytes: Range<usize>, offset: usize) -> Result<()> {
        let (host, device) = self.ends(&bytes, offset);
        // SAFETY: as in `upload_to`.
        unsafe { sys::cuMemcpyDtoHAsync_v2(host.cast(), device, bytes.len(), self.stream.cu_stream()) }
            .result()
            .map_err(failed("copy from the card"))
    }

    /// Zeroes bytes on the card.
    pub fn zero(&mut self, bytes: Range<usize>) -> Result<()> {
        let (_, device) = self.ends(&bytes, bytes.start);
        // SAFETY: the range lies in the card's buffer.
        unsafe { result::memset_d8_async(device, 0, bytes.len(), self.stream.cu_stream()) }
            .map_err(failed("clear memory"))
    }

    /// The scratch space that nvCOMP needs for streams of these decoded sizes.
    pub fn temp_bytes(&self, codec: Codec, sizes: &[u64]) -> Result<usize> {
        self.gpu.nvcomp.temp_bytes(codec, sizes, self.stream.cu_stream())
    }

    /// Queues a call to nvCOMP, whose tables and all that they point to must lie in this lane.
    pub fn decode(&mut self, call: &Decode) -> Result<()> {
        self.busy = true;
        self.gpu.nvcomp.decode(call, self.stream.cu_stream())
    }

    /// Queues a program, with a group of threads for each of `blocks`.
    pub fn launch(&mut self, program: Program, blocks: usize, mut arguments: [u64; 4]) -> Result<()> {
        let (function, mut pointers) =
            (self.gpu.function(program)?, arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast()));
        self.busy = true;
        // SAFETY: every program takes four 64-bit arguments, which the driver copies now. It runs on the
        // card, and is given no address in the host's memory.
        unsafe {
            result::launch_kernel(
                function,
                (blocks as u32, 1, 1),
                (THREADS, 1, 1),
                0,
                self.stream.cu_stream(),
                &mut pointers,
            )
        }
        .map_err(failed("launch a kernel"))
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
        // SAFETY: the lane owns both, and the stream has finished or failed for good.
        unsafe {
            let _ = (self.device != 0).then(|| result::free_sync(self.device));
            let _ = (!self.host.is_null()).then(|| result::free_host(self.host.cast()));
        }
    }
}
