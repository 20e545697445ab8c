//! nvCOMP's batched decoders, versions 5 and 6. The library is NVIDIA's, and is loaded where the user put it.

use std::ffi::c_int;
use std::path::{Path, PathBuf};

use cudarc::driver::sys::CUstream;
use cytearc_storage::Result;
use libloading::Library;

use crate::gpu::{Codec, Decode, failure};

const FILES: [&str; 2] = ["libnvcomp.so.6", "libnvcomp.so.5"];
const REMEDY: &str =
    "run `pip install nvidia-libnvcomp-cu13` in the active environment, or set CYTEARC_NVCOMP to the library";

/// The options of each decoder, which are passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
struct Options {
    backend: c_int,
    rest: [u8; 60],
}

/// The CUDA back end. The hardware engine of newer cards reports success whatever it is given.
const OPTIONS: Options = Options { backend: 2, rest: [0; 60] };

type TempSize5 = unsafe extern "C" fn(usize, usize, Options, *mut usize, usize) -> c_int;
type TempSize6 = unsafe extern "C" fn(usize, usize, Options, *mut usize, usize, CUstream) -> c_int;
type Decompress = unsafe extern "C" fn(u64, u64, u64, u64, usize, u64, usize, u64, Options, u64, CUstream) -> c_int;

enum TempSize {
    Five(TempSize5),
    Six(TempSize6),
}

pub(super) struct Nvcomp {
    pub description: String,
    /// In the order of [`Codec`].
    decoders: Vec<(TempSize, Decompress)>,
}

/// The file in `CYTEARC_NVCOMP` if that is set. Else the loader's path, the program's folder and Python's packages.
fn candidates() -> Vec<PathBuf> {
    let within = |folder: &Path| FILES.map(|file| folder.join(file));
    if let Some(path) = std::env::var_os("CYTEARC_NVCOMP").filter(|path| !path.is_empty()).map(PathBuf::from) {
        return if path.is_dir() { within(&path).into() } else { vec![path] };
    }
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let pythons = environments.filter_map(|root| root.join("lib").read_dir().ok()).flatten().flatten();
    let wheels = pythons.map(|python| python.path().join("site-packages/nvidia/libnvcomp/lib64"));
    let beside = std::env::current_exe().ok().and_then(|program| program.parent().map(PathBuf::from));
    let installed = beside.into_iter().chain(wheels).flat_map(|folder| within(&folder)).filter(|path| path.exists());
    FILES.map(PathBuf::from).into_iter().chain(installed).collect()
}

fn check(status: c_int, action: &str) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(failure(format!("nvCOMP could not {action} (status {status})"))) }
}

impl Nvcomp {
    pub fn load() -> Result<Self> {
        let mut last = String::new();
        for path in candidates() {
            // SAFETY: this runs the initialisers of a library that the user installed for this purpose.
            match unsafe { Library::new(&path) } {
                // It registers code with the driver, so it is never unloaded.
                Ok(library) => return Self::bind(Box::leak(Box::new(library)), &path),
                Err(error) => last = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string),
            }
        }
        Err(failure(format!("nvCOMP cannot be loaded ({last}): {REMEDY}")))
    }

    fn bind(library: &'static Library, path: &Path) -> Result<Self> {
        fn symbol<T: Copy>(library: &Library, name: &str, path: &Path) -> Result<T> {
            // SAFETY: each caller names the type that nvCOMP's headers give the symbol in that version.
            let found = unsafe { library.get::<T>(name) };
            found.map(|symbol| *symbol).map_err(|_| failure(format!("{} has no {name}: {REMEDY}", path.display())))
        }
        let get_properties: unsafe extern "C" fn(*mut [u32; 2]) -> c_int =
            symbol(library, "nvcompGetProperties", path)?;
        let mut properties = [0; 2];
        // SAFETY: it fills two 32-bit numbers, of which the first is the version.
        check(unsafe { get_properties(&mut properties) }, "report its version")?;
        let major = properties[0] / 1000;
        let description = format!("{major}.{} ({})", properties[0] % 1000 / 100, path.display());
        let decoder = |codec: &str| {
            let name = |call: &str| format!("nvcompBatched{codec}Decompress{call}");
            let temp_size = match major {
                5 => TempSize::Five(symbol(library, &name("GetTempSizeAsync"), path)?),
                6 => TempSize::Six(symbol(library, &name("GetTempSize"), path)?),
                _ => {
                    return Err(failure(format!(
                        "nvCOMP {description} is not version 5 or 6: install `nvidia-libnvcomp-cu13<7`"
                    )));
                }
            };
            Ok((temp_size, symbol(library, &name("Async"), path)?))
        };
        Ok(Self { decoders: ["LZ4", "Zstd", "Deflate"].into_iter().map(decoder).collect::<Result<_>>()?, description })
    }

    pub fn temp_bytes(&self, codec: Codec, sizes: &[u64], stream: CUstream) -> Result<usize> {
        let (largest, total, mut bytes) =
            (sizes.iter().max().map_or(0, |&size| size as usize), sizes.iter().sum::<u64>() as usize, 0);
        // SAFETY: it writes only `bytes`.
        let status = unsafe {
            match self.decoders[codec as usize].0 {
                TempSize::Five(call) => call(sizes.len(), largest, OPTIONS, &mut bytes, total),
                TempSize::Six(call) => call(sizes.len(), largest, OPTIONS, &mut bytes, total, stream),
            }
        };
        check(status, "size its scratch space").map(|()| bytes)
    }

    /// The result covers only the launch. Each stream's own status comes when the lane has finished.
    pub fn decode(&self, call: &Decode, stream: CUstream) -> Result<()> {
        let Decode {
            codec,
            streams,
            inputs,
            input_sizes,
            outputs,
            output_sizes,
            decoded_sizes,
            statuses,
            temp,
            temp_bytes,
        } = *call;
        let decompress = self.decoders[codec as usize].1;
        // SAFETY: all addresses are the card's, and the host never reads through them.
        let status = unsafe {
            decompress(
                inputs,
                input_sizes,
                output_sizes,
                decoded_sizes,
                streams,
                temp,
                temp_bytes,
                outputs,
                OPTIONS,
                statuses,
                stream,
            )
        };
        check(status, "start decoding")
    }
}
