//! Kills and full disks, made with a limit on the size of any file that the command writes.
#![cfg(unix)]

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

const MODEL: &str = "smollm2-135m";
const INSPECT: [&str; 4] = ["inspect", "--model", MODEL, "Hello."];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// The process is killed in the middle of the write that passes this many 512-byte blocks.
    Kill(usize),
    /// That write fails.
    FullDisk(usize),
}

fn ltbd(home: &Path, fault: Fault, arguments: &[&str]) -> Command {
    let limit = match fault {
        Fault::None => String::new(),
        Fault::Kill(blocks) => format!("ulimit -c 0; ulimit -f {blocks};"),
        Fault::FullDisk(blocks) => format!("trap '' XFSZ; ulimit -f {blocks};"),
    };
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limit} exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_ltbd")]).args(arguments);
    command.current_dir(home).env("LTBD_HOME", home);
    command
}

fn assert_ends_as(fault: Fault, command: &mut Command) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let expected = match fault {
        Fault::None => Some(0),
        Fault::Kill(_) => None,
        Fault::FullDisk(_) => Some(1),
    };
    assert_eq!(status.code(), expected, "{fault:?}: {}", String::from_utf8_lossy(&stderr));
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let within = |path: PathBuf| if path.is_dir() { files(&path, extension) } else { vec![path] };
    let all = std::fs::read_dir(folder).unwrap().flat_map(|entry| within(entry.unwrap().path()));
    all.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

#[test]
fn a_broken_download_is_not_taken_for_the_model() {
    let home = TempDir::new().unwrap();
    for fault in [Fault::Kill(20_000), Fault::FullDisk(20_000)] {
        assert_ends_as(fault, ltbd(home.path(), fault, &INSPECT).env("HF_HOME", home.path()));
        assert_eq!(files(home.path(), "safetensors"), Vec::<PathBuf>::new());
    }
    assert_ends_as(Fault::None, ltbd(home.path(), Fault::None, &INSPECT).env("HF_HOME", home.path()));
}

#[test]
fn after_broken_conversions_two_processes_make_one_whole_model_that_works_offline() {
    let (whole, home) = (ltbd::models::locate(MODEL).unwrap(), TempDir::new().unwrap());
    // The cached GGUF may be older than the cache of what it was made from.
    assert_ends_as(Fault::None, &mut ltbd(TempDir::new().unwrap().path(), Fault::None, &INSPECT));
    for fault in [Fault::FullDisk(20_000), Fault::Kill(20_000)] {
        assert_ends_as(fault, &mut ltbd(home.path(), fault, &INSPECT));
        assert_eq!(files(home.path(), "gguf"), Vec::<PathBuf>::new());
    }
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_ends_as(Fault::None, &mut ltbd(home.path(), Fault::None, &INSPECT)));
        }
    });
    let [made] = &files(home.path(), "gguf")[..] else { panic!("one model") };
    assert_eq!(made.metadata().unwrap().len(), whole.metadata().unwrap().len());
    assert_eq!(files(home.path(), "partial"), Vec::<PathBuf>::new());

    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    hub.set_nonblocking(true).unwrap();
    let mut offline = ltbd(home.path(), Fault::None, &["ask", "--model", MODEL, "--max-tokens", "1", "Hello."]);
    offline.env("HF_HOME", home.path()).env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    assert_ends_as(Fault::None, &mut offline);
    assert!(hub.accept().is_err(), "nothing was fetched");
}

/// The first limit falls among the labels, and the second in the checkpoint.
#[test]
fn broken_training_runs_end_in_the_same_vectors_as_an_unbroken_one() {
    let model = ltbd::models::locate(MODEL).unwrap().display().to_string();
    let arguments = "train --steps 1 --batch 2 --vectors 1 --parallel 1 --out pack.safetensors --model";
    let arguments: Vec<_> = arguments.split(' ').chain([model.as_str()]).collect();
    let vectors_after = |faults: &[Fault]| {
        let home = TempDir::new().unwrap();
        for &fault in faults {
            assert_eq!(files(home.path(), "safetensors"), Vec::<PathBuf>::new());
            assert_ends_as(fault, &mut ltbd(home.path(), fault, &arguments));
        }
        let pack = std::fs::read(home.path().join("pack.safetensors")).unwrap();
        pack[pack.len() - 4 * 576 * size_of::<f32>()..].to_vec()
    };
    let broken = vectors_after(&[Fault::Kill(1), Fault::FullDisk(40), Fault::Kill(40), Fault::None]);
    assert!(broken == vectors_after(&[Fault::None]));
}
