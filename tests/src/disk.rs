//! A disk that can lose power: ext4 on a loop-mounted image. Mounting needs root.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::wait::wait_until;

/// Drop it after the nodes that use it.
pub struct Disk {
    directory: TempDir,
}

impl Disk {
    /// An empty, mounted disk, or why this machine cannot make one. The image is sparse.
    pub fn new(bytes: u64) -> Result<Self, String> {
        let directory = TempDir::with_prefix("stratalog-disk-").expect("a temporary directory");
        let disk = Self { directory };
        let image = File::create(disk.image()).expect("room for an image");
        image.set_len(bytes).expect("room for an image");
        fs::create_dir(disk.path()).expect("a mount point");
        // Nothing may write to the image in the background, or a copy of it would be of no one instant.
        let eager = ["-E", "lazy_itable_init=0,lazy_journal_init=0"];
        run(Command::new("mkfs.ext4")
            .arg("-qF")
            .args(eager)
            .arg(disk.image()))?;
        disk.mount()?;
        Ok(disk)
    }

    /// Where it is mounted.
    pub fn path(&self) -> PathBuf {
        self.directory.path().join("mount")
    }

    /// Loses all that was not synced. Pause the disk's users first; `kill` must end them.
    pub fn cut_power(&self, kill: impl FnOnce()) {
        let unsynced = self.path().join("unsynced");
        let mut marker = String::new();

        // The image has what reached the device, and nothing of the mounted file system's page cache.
        let (image, copy) = (self.image(), self.directory.path().join("copy"));
        wait_until("a copy during which nothing was written", || {
            let before = modified(&image);
            // A new one for each try, since another program may sync every disk meanwhile.
            marker = fastrand::u64(..).to_string();
            let _ = fs::remove_file(&unsynced);
            fs::write(&unsynced, &marker).expect("room on the disk");
            let copied = run(Command::new("cp")
                .arg("--sparse=always")
                .args([&image, &copy]));
            copied.expect("room for a copy");
            modified(&image) == before
        });
        kill();
        self.unmount();
        fs::rename(copy, image).expect("the copy exists");
        self.mount().expect("the copy mounts");
        let left = fs::read_to_string(unsynced).unwrap_or_default();
        assert_ne!(
            left, marker,
            "the cut kept an unsynced write, so it proves nothing"
        );
    }

    fn image(&self) -> PathBuf {
        self.directory.path().join("image")
    }

    fn mount(&self) -> Result<(), String> {
        // ext4 would otherwise commit every 5 s by itself, and hide a sync that is missing.
        let options = ["-o", "loop,commit=600"];
        run(Command::new("mount")
            .args(options)
            .args([self.image(), self.path()]))
    }

    fn unmount(&self) {
        // A process that another test is just starting can hold a file here for an instant.
        let _ = run(Command::new("umount").arg("--lazy").arg(self.path()));
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.unmount();
    }
}

fn modified(path: &Path) -> std::time::SystemTime {
    let metadata = fs::metadata(path).expect("the image exists");
    metadata.modified().expect("files have times")
}

fn run(command: &mut Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        Err(error) => Err(format!("{program}: {error}")),
    }
}
