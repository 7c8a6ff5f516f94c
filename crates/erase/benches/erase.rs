//! The eraser against `rm`, `dd` and `shred`, on loop devices. Needs root.
//!
//! `cargo cost erase` runs all of it, and `cargo cost erase-tree` one part.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a broken set-up should stop the run")]

#[path = "../tests/support/calls.rs"]
mod calls;
#[path = "../tests/support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use calls::{by, erased};
use holystone_erase::{Method, Request};
use support::{Loop, MIB, Mounted, names_in, run};

const GIB: u64 = 1024 * MIB;
/// Set for the process whose memory is measured, to the folder that it empties.
const MEASURED_FOLDER: &str = "HOLYSTONE_BENCH_FOLDER";

/// A name, how many times to run, and the work.
type Contender<'a> = (&'a str, usize, &'a dyn Fn(&Path));

fn main() -> ExitCode {
    if let Some(folder) = std::env::var_os(MEASURED_FOLDER) {
        let files = erased(Path::new(&folder), &Request::default()).files;
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let kib: f64 = peak.trim_end_matches("kB").trim().parse().unwrap();
        println!("{:.1} MiB for {files} entries", kib / 1024.0);
        return ExitCode::SUCCESS;
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    if let Err(obstacle) = support::enter_private_namespace() {
        eprintln!("the benchmark {obstacle}");
        return ExitCode::FAILURE;
    }
    let chosen: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let rows: [(_, fn()); 4] = [
        ("erase-tree", tree),
        ("erase-zero", zero),
        ("erase-shred", shred),
        ("erase-memory", memory),
    ];
    for (name, row) in rows {
        if chosen.is_empty() || chosen.iter().any(|it| name.starts_with(it)) {
            row();
        }
    }
    ExitCode::SUCCESS
}

/// Direct I/O keeps the backing file out of the page cache, which would hide the disk.
fn uncached_device(size: u64) -> Loop {
    Loop::new_in(&std::env::temp_dir(), size, "--direct-io=on")
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Runs the contenders in turns, so that noise hits them alike. Compares each with the first.
fn race(title: &str, contenders: &[Contender], measure: impl Fn(&dyn Fn(&Path)) -> f64) {
    let mut times = vec![Vec::new(); contenders.len()];
    for round in 0..contenders.iter().map(|it| it.1).max().unwrap() {
        for ((_, rounds, work), times) in contenders.iter().zip(&mut times) {
            times.extend((round < *rounds).then(|| measure(work)));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |times: &[f64]| times[times.len() / 2];
    println!("\n{title:<32}{:>10}{:>10}  all runs", "median", "relative");
    for ((name, ..), own) in contenders.iter().zip(&times) {
        let relative = median(own) / median(&times[0]);
        println!("  {name:<30}{:>8.2} s{relative:>9.2}x  {own:.2?}", median(own));
    }
}

fn populate(root: &Path, folders: u32, files_each: u32, contents: &[u8]) {
    for folder in (0..folders).map(|number| root.join(format!("folder-{number}"))) {
        fs::create_dir(&folder).unwrap();
        for file in 0..files_each {
            fs::write(folder.join(format!("file-{file}")), contents).unwrap();
        }
    }
}

fn tree() {
    // Copying an image is quicker than making the files again, and gives everyone the same layout.
    let (original, device) = (Loop::new(GIB + GIB / 4), uncached_device(GIB + GIB / 4));
    let options = "-q -N 220000 -J size=64 -E lazy_itable_init=0,lazy_journal_init=0";
    run("mkfs.ext4", options, &[&original.path]);
    populate(&Mounted::new("", &original.path).path, 200, 1000, &[7; 2048]);
    let shell = |script: &str, root: &Path| drop(run("sh", "-c", &[&script, &"sh", &root]));
    let contenders: [Contender; 3] = [
        ("holystone", 3, &|root| drop(erased(root, &Request::default()))),
        ("rm -rf", 3, &|root| shell(r#"cd "$1" && rm -rf ./*"#, root)),
        ("8 x rm -rf", 3, &|root| shell(r#"cd "$1" && ls | xargs -P 8 -n 25 rm -rf"#, root)),
    ];
    race("200,000 files of 2 KB on ext4", &contenders, |work| {
        let ends = [("if", &original.backing), ("of", &device.path)];
        let [from, to] = ends.map(|(end, path)| format!("{end}={}", path.display()));
        run("dd", "bs=4M oflag=direct conv=fsync", &[&from, &to]);
        run("blockdev", "--flushbufs", &[&device.path]);
        let cold = Mounted::new("", &device.path);
        let time = seconds(|| {
            work(&cold.path);
            rustix::fs::syncfs(fs::File::open(&cold.path).unwrap()).unwrap();
        });
        assert!(names_in(&cold.path).is_empty());
        time
    });
}

fn dd(options: &str, device: &Path) {
    let options = format!("if=/dev/zero count={GIB} iflag=count_bytes conv=fsync {options}");
    run("dd", &options, &[&format!("of={}", device.display())]);
}

fn race_on_device(title: &str, contenders: &[Contender]) {
    let device = uncached_device(GIB);
    // Or the first contender would pay for allocating the backing file.
    dd("bs=4M oflag=direct", &device.path);
    race(title, contenders, |work| {
        run("blockdev", "--flushbufs", &[&device.path]);
        seconds(|| work(&device.path))
    });
}

fn zero() {
    let request = Request { no_offload: true, ..Request::default() };
    let contenders: [Contender; 3] = [
        ("holystone, offload off", 7, &|device| drop(erased(device, &request))),
        ("dd bs=4M oflag=direct", 7, &|device| dd("bs=4M oflag=direct", device)),
        ("dd bs=8096", 1, &|device| dd("bs=8096", device)),
    ];
    race_on_device("Overwrite 1 GiB", &contenders);
}

fn shred() {
    let contenders: [Contender; 2] = [
        ("holystone", 3, &|device| drop(erased(device, &by(Method::Shred { passes: 2 })))),
        ("shred", 3, &|device| drop(run("shred", "--zero --iterations=2", &[&device]))),
    ];
    race_on_device("2 random passes and zeros, 1 GiB", &contenders);
}

/// On tmpfs, where the files are quickest to make. The process's own memory does not depend on it.
fn memory() {
    let tmpfs = Mounted::new("-t tmpfs -o nr_inodes=0", "tmpfs");
    let one_folder = tmpfs.path.join("wide");
    fs::create_dir(&one_folder).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| populate(&one_folder, 1, 1_000_000, &[]));
        populate(&tmpfs.path, 10_000, 100, &[]);
    });
    print!("\nPeak memory, 2 million files, half of them in one folder\n  holystone: ");
    std::io::Write::flush(&mut std::io::stdout()).unwrap();
    let mut measured = Command::new(std::env::current_exe().unwrap());
    assert!(measured.env(MEASURED_FOLDER, &tmpfs.path).status().unwrap().success());
}
