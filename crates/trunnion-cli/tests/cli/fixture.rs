//! A temporary directory of modules and inputs, in which tests run the CLI.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

use trunnion_testkit::{Target, TempDir, compile, run_python, temp_dir, workspace_binary};

const WEIGHTED: &str = r#"
util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<4xf32>
util.global private @b = #flow.parameter.named<"b"> : tensor<4xf32>
util.func public @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = util.global.load @w : tensor<4xf32>
  %b = util.global.load @b : tensor<4xf32>
  %product = arith.mulf %x, %w : tensor<4xf32>
  %sum = arith.addf %product, %b : tensor<4xf32>
  util.return %sum : tensor<4xf32>
}"#;

const COUNTER: &str = "
module @counter {
  util.global private mutable @count = 0 : i32
  util.func public @next() -> i32 {
    %one = arith.constant 1 : i32
    %old = util.global.load @count : i32
    %new = arith.addi %old, %one : i32
    util.global.store %new, @count : i32
    util.return %new : i32
  }
}";

const IMPORTER: &str = "
util.func private @counter.next() -> i32
util.func public @main() -> (i32, i32) {
  %first = util.call @counter.next() : () -> i32
  %second = util.call @counter.next() : () -> i32
  util.return %first, %second : i32, i32
}";

const MAKE_INPUTS: &str = "
    import numpy as np
    from safetensors.numpy import save_file

    a = np.array([[1, 2], [3, 4]], 'f4')
    np.save('a.npy', a)
    np.save('ints.npy', np.array([1, -2, 3], 'i4'))
    np.savez('both.npz', a, 10 * a)
    with open('both.npy', 'wb') as file:
        np.save(file, a)
        np.save(file, 10 * a)
    np.stack([a, 10 * a]).tofile('both.bin')
    a.tofile('a.bin')
    save_file({'w': a.ravel()}, 'w.safetensors')
    save_file({'b': 100 * a.ravel()}, 'b.safetensors')
";

pub type Files = BTreeMap<OsString, Vec<u8>>;

static FILES: LazyLock<Files> = LazyLock::new(|| {
    let mut files = files_in(run_python(MAKE_INPUTS).path());
    for (name, source) in [
        ("values.vmfb", include_str!("values.mlir")),
        ("weighted.vmfb", WEIGHTED),
        ("counter.vmfb", COUNTER),
        ("importer.vmfb", IMPORTER),
    ] {
        let module = compile(source, Target::Cpu, &["--iree-input-demote-f64-to-f32=false"]);
        files.insert(name.into(), fs::read(module).unwrap());
    }
    files
});

pub fn files_in(directory: &Path) -> Files {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

/// Splits a command line into arguments. A flag extends to the next ` --`, so its value may contain
/// spaces.
pub fn words(line: &str) -> Vec<String> {
    let line = line.replace(" --", "\n--");
    let split = |part: &str| {
        if part.starts_with("--") {
            vec![part.to_owned()]
        } else {
            part.split_whitespace().map(str::to_owned).collect()
        }
    };
    line.lines().flat_map(split).collect()
}

pub struct Fixture(TempDir);

impl Fixture {
    pub fn new() -> Self {
        let fixture = Self(temp_dir());
        FILES.iter().for_each(|(name, contents)| fixture.write(name, contents));
        fixture
    }

    pub fn path(&self, name: impl AsRef<OsStr>) -> PathBuf {
        self.0.path().join(name.as_ref())
    }

    pub fn write(&self, name: impl AsRef<OsStr>, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: impl AsRef<OsStr>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn files(&self) -> Files {
        files_in(self.0.path())
    }

    /// Builds a command that runs `trunnion` in this directory, with the [`words`] of `line`.
    pub fn command(&self, line: &str) -> Command {
        self.command_for(workspace_binary(env!("CARGO_BIN_EXE_trunnion")), line)
    }

    /// Sets up `program` to run in this directory, with the [`words`] of `line` as arguments.
    pub fn command_for(&self, mut program: Command, line: &str) -> Command {
        program.current_dir(&self.0).args(words(line));
        program
    }

    pub fn trunnion(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// Runs `trunnion run values.vmfb` on `local-sync`, with `flags`.
    pub fn run(&self, flags: &str) -> Outcome {
        self.trunnion(&format!("run values.vmfb --device=local-sync {flags}"))
    }
}

/// Polls until `condition` holds for the pid of `child`. Panics if the child exits first.
#[track_caller]
pub fn wait_until(child: &mut Child, mut condition: impl FnMut(u32) -> bool) {
    while !condition(child.id()) {
        assert_eq!(child.try_wait().unwrap(), None, "the command ended too soon");
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    /// Asserts that the command succeeded with an empty stderr, and returns its stdout.
    #[track_caller]
    pub fn quiet_stdout(self) -> String {
        assert!(self.status == Some(0) && self.stderr.is_empty(), "{self:#?}");
        self.stdout
    }

    /// Asserts the exit status, and that stderr contains each of `phrases`.
    #[track_caller]
    pub fn assert_exit(self, status: i32, phrases: &[&str]) -> Self {
        let missing: Vec<_> = phrases.iter().filter(|&p| !self.stderr.contains(p)).collect();
        assert!(self.status == Some(status) && missing.is_empty(), "{missing:?} in {self:#?}");
        self
    }
}
