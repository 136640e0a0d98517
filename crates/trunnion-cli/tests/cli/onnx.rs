//! ONNX files that are run directly: inputs by name, the cache, and `verify`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use trunnion_testkit::{TempDir, python, run_python, stdout_of, temp_dir, tool};

use crate::fixture::{Files, Fixture, Outcome, files_in};

/// A model with external data, other data for it, and a model whose second node is random.
const MAKE_MODELS: &str = r#"
    import numpy as np, onnx
    parse = lambda text: onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    model = parse('''graph (float[n, 2] left, float[n, 2] x1) => (float[n, 2] y)
        { difference = Sub(left, x1)  y = Mul(difference, w) }''')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 10], 'f4'), 'w'))
    onnx.save(model, 'm.onnx', save_as_external_data=True, location='m.data', size_threshold=0)
    np.array([2, 20], 'f4').tofile('other.data')
    onnx.save(parse('''graph (float[n, 8] x) => (float[n, 8] y, int64[2] size)
        { a = Abs(x)  [noise] b = RandomUniformLike(a)  y = Add(a, b)  size = Shape(x) }'''),
        'random.onnx')
"#;

const RUN: &str = "run m.onnx --device=local-sync --input=x1=1x2xf32=1 2 --input=left=1x2xf32=4 8";

/// The models, an empty cache, and a wrapper of IREE's compiler that counts the compilations.
struct Setup {
    fixture: Fixture,
    cache: TempDir,
}

impl Setup {
    fn new() -> Self {
        static FILES: LazyLock<Files> = LazyLock::new(|| files_in(run_python(MAKE_MODELS).path()));
        let fixture = Fixture::new();
        FILES.iter().for_each(|(name, contents)| fixture.write(name, contents));
        let script = format!(
            "#!/bin/sh\ncase \"$*\" in\n--version) exec /bin/cat version;;\n\
             *compile-to=executable-sources*) printf . >>compilations;;\nesac\nexec {:?} \"$@\"\n",
            tool("iree-compile").get_program()
        );
        // A child process writes the script. A file that this process had open for writing could
        // be inherited by another test's child, and would then be too busy to run.
        let mut write = fixture.command_for(Command::new("sh"), "");
        stdout_of(write.args(["-c", "printf %s \"$0\" >iree-compile", &script]));
        let executable = fs::Permissions::from_mode(0o755);
        fs::set_permissions(fixture.path("iree-compile"), executable).unwrap();
        fixture.write("version", "1");
        fixture.write("compilations", "");
        Self { fixture, cache: temp_dir() }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.fixture.command(line);
        command.env("PATH", self.fixture.path("")).env("TRUNNION_CACHE_DIR", self.cache.path());
        command
    }

    fn trunnion(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// Asserts the result of [`RUN`], and how many compilations there have been so far.
    #[track_caller]
    fn assert_runs(&self, result: &str, compilations: usize) {
        let printed = self.trunnion(RUN).quiet_stdout();
        assert!(printed.ends_with(&format!("1x2xf32=[{result}]\n")), "{printed}");
        assert_eq!(self.fixture.read("compilations").len(), compilations);
    }

    fn cached_modules(&self) -> Vec<PathBuf> {
        let files = files_in(self.cache.path()).into_iter().filter(|(_, data)| data.len() > 1000);
        files.map(|(name, _)| self.cache.path().join(name)).collect()
    }
}

#[test]
fn a_module_is_reused_until_something_that_it_depends_on_changes() {
    let setup = Setup::new();
    let workers = [(); 3].map(|()| setup.command(RUN).stdout(Stdio::null()).spawn().unwrap());
    workers.into_iter().for_each(|mut worker| assert!(worker.wait().unwrap().success()));
    setup.assert_runs("3 60", 1);

    let [module] = &setup.cached_modules()[..] else { panic!("expected one module") };
    let mut damaged = fs::read(module).unwrap();
    damaged[500] ^= 1;
    fs::write(module, &damaged).unwrap();
    setup.assert_runs("3 60", 2);
    setup.assert_runs("3 60", 2);

    setup.fixture.write("m.data", setup.fixture.read("other.data"));
    setup.assert_runs("6 120", 3);
    assert_eq!(setup.cached_modules().len(), 2);

    // With no room in the cache, the new compiler's module runs but is not stored.
    setup.fixture.write("version", "2");
    Outcome::of(setup.command(RUN).env("TRUNNION_MODEL_CACHE_MIB", "0")).quiet_stdout();
    assert_eq!((setup.fixture.read("compilations").len(), setup.cached_modules().len()), (4, 2));
    Outcome::of(setup.command(RUN).env("TRUNNION_MODEL_CACHE_MIB", "lots"))
        .assert_exit(1, &["TRUNNION_MODEL_CACHE_MIB must be a number"]);
}

#[test]
fn inputs_have_names() {
    let setup = Setup::new();
    let printed = setup.trunnion("inspect m.onnx").quiet_stdout();
    let ports =
        "inputs      left: f32[n, 2]\n            x1: f32[n, 2]\noutputs     y: f32[n, 2]\n";
    assert!(printed.contains(ports), "{printed}");
    let bench = "bench m.onnx --function=main --time=0.01 --input=@a.npy --input=x1=@a.npy";
    setup.trunnion(bench).assert_exit(0, &[]);
    for (flags, message) in [
        ("--input=x1=@a.npy", "missing: \"left\""),
        ("--input=@a.npy --input=left=@a.npy", "input \"left\" is given twice"),
        ("--input=lift=@a.npy", "no input \"lift\"; its inputs are \"left\", \"x1\""),
        ("--input=x1=@absent.npy", "input \"x1\": cannot read absent.npy"),
        ("--input=x1=*both.npy", "input \"x1\": expected one array, found 2"),
    ] {
        setup.trunnion(&format!("run m.onnx {flags}")).assert_exit(1, &[message]);
    }
}

#[test]
fn a_terminal_shows_the_stages() {
    const SCRIPT: &str = "import pty, sys; pty.spawn(sys.argv[1:])";
    let setup = Setup::new();
    let trunnion = setup.command("inspect m.onnx");
    let mut terminal = setup.fixture.command_for(python(), "");
    terminal.args(["-c", SCRIPT]).arg(trunnion.get_program()).args(trunnion.get_args());
    terminal.envs(trunnion.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let shown = stdout_of(terminal.env("TERM", "xterm").stdin(Stdio::null()));
    assert!(shown.contains("compiling m.onnx: generating machine code"), "{shown}");
}

#[test]
fn verify_reports_the_error_and_the_first_node_that_differs() {
    let setup = Setup::new();
    let verify = |flags: &str| {
        let python = Path::new(python().get_program()).display().to_string();
        setup.trunnion(&format!("verify {flags} --device=cpu --python={python}"))
    };
    let printed = verify("m.onnx --input=x1=@a.npy").assert_exit(0, &[]).stdout;
    let start = "input \"left\": 2x2xf32, generated\ninput \"x1\": 2x2xf32, given\n\
                 output \"y\": 2x2xf32, largest error 0.0e0";
    assert!(printed.starts_with(start) && printed.ends_with(": ok\n"), "{printed}");
    verify("m.onnx --dim=m=3").assert_exit(1, &["no input has a dimension \"m\""]);

    let printed = verify("random.onnx --dim=n=3").assert_exit(1, &["1 of 2 outputs"]).stdout;
    for part in ["MISMATCH", "error 0: ok", "node: RandomUniformLike node \"noise\": 3x8xf32"] {
        assert!(printed.contains(part), "{part} in {printed}");
    }
    setup.trunnion("verify m.onnx --device=cpu").assert_exit(1, &["name a Python with --python"]);
}

#[test]
fn other_formats_get_the_way_to_convert_them() {
    let fixture = Fixture::new();
    for (name, advice) in
        [("m.pt2", "torch.export.load"), ("m.PT", "torch.onnx.export"), ("m.tflite", "tf2onnx")]
    {
        fixture.write(name, b"PK\x03\x04");
        for command in ["run", "compile", "verify"] {
            fixture.trunnion(&format!("{command} {name} --device=cpu")).assert_exit(1, &[advice]);
        }
    }
}
