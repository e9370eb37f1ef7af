//! Other people's files, which some tests read. The tests of other crates include this file by its path.

use std::io::Write;
use std::path::{Path, PathBuf};

/// A file or folder in `MESHSCALE_REFERENCE_DIR`. Without that, says that the test is skipped.
pub fn reference(file: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("MESHSCALE_REFERENCE_DIR");
    if folder.is_none() {
        let thread = std::thread::current();
        let test = thread.name().unwrap_or("a test");
        // Written directly, since the test harness hides what a passing test prints.
        writeln!(std::io::stderr(), "skipped: {test} needs {file} in MESHSCALE_REFERENCE_DIR").ok();
    }
    Some(Path::new(&folder?).join(file))
}
