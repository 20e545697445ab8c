//! Who may read an output that replaces or copies something else.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use crate::zarr::METADATA;

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// Gives the file or store at `new` the mode and the group of the one at `old`, which it will replace.
pub(crate) fn keep_access(old: &Path, new: &Path) -> io::Result<()> {
    // Only its members may give a file to a group, and `mode_for` allows for that.
    let _ = chown(new, None, Some(fs::metadata(old)?.gid()));
    set_mode(new, mode_for(old, new)?)
}

/// Closes the store at `new` to whoever may not open the one at `source`.
pub(crate) fn limit_access(source: &Path, new: &Path) -> io::Result<()> {
    set_mode(new, fs::metadata(new)?.mode() & (mode_for(source, new)? | !(GROUP | OTHERS)))
}

/// The mode with which `new` is as open as `old`.
fn mode_for(old: &Path, new: &Path) -> io::Result<u32> {
    let found = fs::metadata(old)?;
    let mut mode = found.mode();
    if found.is_dir() {
        mode |= 0o700;
        // A store may be kept private by its files. The new one's folder then does that for all of them.
        for file in [METADATA, ".zgroup"].iter().filter_map(|name| fs::metadata(old.join(name)).ok()) {
            for class in [GROUP, OTHERS].into_iter().filter(|class| file.mode() & class & 0o444 == 0) {
                mode &= !class;
            }
        }
    }
    // The members of another group were among the others.
    if fs::metadata(new)?.gid() != found.gid() {
        mode &= !GROUP | (mode & OTHERS) << 3;
    }
    Ok(mode)
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    // File systems without modes show one for everything, and may refuse even to set that.
    match (fs::metadata(path)?.mode() ^ mode) & 0o7777 {
        0 => Ok(()),
        _ => fs::set_permissions(path, Permissions::from_mode(mode & 0o7777)),
    }
}
