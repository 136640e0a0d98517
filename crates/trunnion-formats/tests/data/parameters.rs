use bytes::Bytes;
use trunnion_formats::parameters::{Contents, Format, Index};
use trunnion_testkit::{TempDir, run_python, stdout_of, temp_dir, tool};

use crate::{assert_rejected, cases, lies_within, read};

/// Checks the index of the file `weights` against `cases.tsv`, whose rows hold a name, a type and a
/// shape. Each parameter's expected bytes are in the file of its name.
fn assert_indexed(directory: &TempDir, format: Format) {
    let file = read(directory, "weights");
    let index = Index::parse(&file).unwrap();
    let rows = cases(directory);
    assert_eq!((index.format(), index.entries().len()), (format, rows.len()));
    for [name, element_type, shape] in rows {
        let entry = index.get(&name).expect(&name);
        let Contents::Data(data) = &entry.contents else { panic!("{name} is a splat") };
        assert!(*data == read(directory, &name) && lies_within(data, &file), "{name}");
        assert_eq!(entry.element_type.map(|t| t.to_string()).unwrap_or_default(), element_type);
        assert_eq!(format!("{:?}", entry.shape.as_ref().unwrap()), shape, "{name}");
    }
    assert_eq!(index.get("absent"), None);
}

const SAFETENSORS: &str = r#"
    import ml_dtypes as m, numpy as np, safetensors.numpy
    types = dict(i1='?', si8='i1', si16='i2', si32='i4', si64='i8', ui8='u1', ui16='u2', ui32='u4',
                 ui64='u8', f16='f2', f32='f4', f64='f8', cf64='c8', bf16=m.bfloat16,
                 f8E5M2=m.float8_e5m2, f8E4M3FN=m.float8_e4m3fn, f8E8M0FNU=m.float8_e8m0fnu,
                 f8E5M2FNUZ=m.float8_e5m2fnuz, f8E4M3FNUZ=m.float8_e4m3fnuz)
    random, tensors = np.random.default_rng(0), {}
    with open('cases.tsv', 'w', encoding='utf-8') as table:
        for i, (spelling, dtype) in enumerate(types.items()):
            name, shape = f'é "{i}".weight', [[2, 3], [5], [], [0, 4]][i % 4]
            tensors[name] = np.asarray(random.uniform(1, 100, shape)).astype(dtype)
            open(name, 'wb').write(tensors[name].tobytes())
            print(name, spelling, shape, sep='\t', file=table)
    safetensors.numpy.save_file(tensors, 'weights', {'format': 'pt'})
    "#;

#[test]
fn safetensors_of_every_dtype() {
    assert_indexed(&run_python(SAFETENSORS), Format::Safetensors);
}

#[test]
fn an_index_of_any_length_is_read_from_the_head_of_its_file() {
    let directory = run_python(
        "
        import gguf, iree.runtime as rt, numpy as np, safetensors.numpy
        tensors = {f'{n:0>60}': np.full(256, n, 'f4') for n in range(1500)}
        safetensors.numpy.save_file(tensors, 'w.safetensors')
        rt.save_archive_file(tensors, 'w.irpa')
        writer = gguf.GGUFWriter('w.gguf', 'llama')
        for name, tensor in tensors.items():
            writer.add_tensor(name, tensor)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        ",
    );
    for name in ["w.safetensors", "w.irpa", "w.gguf"] {
        let file = read(&directory, name);
        let mut longest = 0;
        let placeholder = Bytes::from(vec![0; file.len()]);
        let mut read_head = |len| {
            longest = len;
            Ok::<_, trunnion_formats::Error>(file.slice(..len))
        };
        assert_rejected(Index::read(&placeholder.slice(..70_000), &mut read_head), "70000");
        let index = Index::read(&placeholder, read_head).unwrap();
        assert!(longest < file.len() / 2 && index.entries().len() == 1500, "{name}: {longest}");
        for (n, entry) in index.entries().iter().enumerate() {
            let Contents::Data(data) = &entry.contents else { panic!("{name} has a splat") };
            let offset = data.as_ptr().addr() - placeholder.as_ptr().addr();
            assert_eq!(file[offset..][..data.len()], (n as f32).to_le_bytes().repeat(256));
        }
    }
}

/// A file with one tensor of every type that the `gguf` package knows.
fn gguf(alignment: Option<u32>) -> TempDir {
    run_python(&format!(
        r"
        import gguf, numpy as np
        writer = gguf.GGUFWriter('weights', 'llama')
        if {alignment}:
            writer.add_custom_alignment({alignment})
        for kind in 'uint8 int8 uint16 int16 uint32 int32 uint64 int64 float32 float64 bool'.split():
            getattr(writer, 'add_' + kind)(kind, 1)
        writer.add_array('tokens', ['a', '', 'ccc'])
        writer.add_array('nested', [[1, 2], [3]])
        plain = dict(F32='f32', F16='f16', F64='f64', BF16='bf16',
                     I8='si8', I16='si16', I32='si32', I64='si64')
        random = np.random.default_rng(0)
        with open('cases.tsv', 'w') as table:
            for kind, (elements, size) in gguf.GGML_QUANT_SIZES.items():
                data = random.integers(0, 256, (2, 3 * size), 'u1')
                writer.add_tensor(kind.name, data, raw_dtype=kind)
                data.tofile(kind.name)
                print(kind.name, plain.get(kind.name, ''), [2, 3 * elements], sep='\t', file=table)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        ",
        alignment = alignment.unwrap_or(0)
    ))
}

#[test]
fn gguf_of_every_type_and_alignment() {
    for alignment in [None, Some(8), Some(4096)] {
        assert_indexed(&gguf(alignment), Format::Gguf);
    }
}

fn irpa(flags: &[&str]) -> Vec<u8> {
    let directory = temp_dir();
    stdout_of(
        tool("iree-create-parameters").args(flags).arg("--output=p.irpa").current_dir(&directory),
    );
    read(&directory, "p.irpa").into()
}

/// Two archives, of which the first links to the second.
fn chained_irpa() -> Vec<u8> {
    // The tool fails to write data whose elements are wider than a byte.
    let first = irpa(&["--data=w1=3xi8=2", "--splat=w2=1000000x1000000xf32=1"]);
    let second = irpa(&["--data=w3=2xi8=7", "--splat=w4=5xi64=-2", "--data=w5=0xf32"]);
    [patched(&first, 16, &first.len().to_le_bytes()), second].concat()
}

fn patched(file: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&file[..at], bytes, &file[at + bytes.len()..]].concat()
}

fn find(file: &[u8], bytes: &[u8]) -> usize {
    file.windows(bytes.len()).position(|window| window == bytes).unwrap()
}

fn parse(file: impl Into<Bytes>) -> trunnion_formats::Result<Index> {
    Index::parse(&file.into())
}

#[test]
fn irpa_data_and_splats_along_a_chain() {
    let index = parse(chained_irpa()).unwrap();
    let splat = |pattern: &[u8], len| Contents::Splat { pattern: pattern.to_vec().into(), len };
    let expected = [
        ("w1", Contents::Data(vec![2; 3].into())),
        ("w2", splat(&1f32.to_le_bytes(), 4_000_000_000_000)),
        ("w3", Contents::Data(vec![7, 7].into())),
        ("w4", splat(&(-2i64).to_le_bytes(), 40)),
        ("w5", Contents::Data(Bytes::new())),
    ];
    let found: Vec<_> = index.entries().iter().map(|e| (&*e.name, e.contents.clone())).collect();
    assert_eq!((index.format(), &found[..]), (Format::Irpa, &expected[..]));
}

#[test]
fn irpa_entries_are_checked() {
    let file = irpa(&["--splat=w=6xi16=1"]);
    let entry = usize::from_le_bytes(file[40..48].try_into().unwrap());
    assert_eq!(parse(patched(&file, entry + 8, &[0])).unwrap().entries(), [], "erased");
    for (at, bytes, phrase) in [
        (entry + 8, &[3][..], "in another file"),
        (entry + 84, &[0], "has a pattern of 0"),
        (entry + 84, &[8], "a splat of 12 bytes has a pattern of 8"),
        (entry + 20, &[0xFF; 8], "cut short or damaged"),
        (4, &[1], "version is 1.0"),
        (16, &[0xFF; 8], "cut short or damaged"),
        (32, &[0xFF; 8], "too short for"),
    ] {
        assert_rejected(parse(patched(&file, at, bytes)), phrase);
    }
}

#[test]
fn gguf_headers_are_checked() {
    let file = read(gguf(Some(8)), "weights");
    assert_eq!(
        parse(patched(&file, 4, &[2])).unwrap().entries(),
        parse(file.clone()).unwrap().entries()
    );
    let alignment = find(&file, b"general.alignment") + 21;
    let dimensions = find(&file, b"Q4_0") + 8;
    for (at, bytes, phrase) in [
        (4, &[1][..], "version is 1"),
        (4, &[0, 0, 0, 3], "big-endian"),
        (alignment, &[0], "power of two"),
        (dimensions, &[33], "not whole blocks of 32"),
        (dimensions + 8, &[0xFF; 8], "too large"),
        (dimensions + 16, &[99], "parameter \"Q4_0\": the ggml type 99 is unknown"),
        (dimensions + 20, &[1], "not aligned to 8"),
        (dimensions + 21, &[0xFF; 7], "cut short or damaged"),
    ] {
        assert_rejected(parse(patched(&file, at, bytes)), phrase);
    }
}

fn safetensors(tensors: &[(&str, &str, u64, [u64; 2])], data_len: usize) -> Vec<u8> {
    let describe = |(name, dtype, len, offsets): &(_, _, _, _)| {
        format!(r#""{name}":{{"dtype":"{dtype}","shape":[{len}],"data_offsets":{offsets:?}}}"#)
    };
    // The low bytes of this length look like the start of a pickle.
    let header = format!("{{{:638}}}", tensors.iter().map(describe).collect::<Vec<_>>().join(","));
    [&header.len().to_le_bytes(), header.as_bytes(), &vec![0; data_len]].concat()
}

#[test]
fn safetensors_offsets_are_checked() {
    let a = ("a", "F32", 2, [0, 8]);
    let index = parse(safetensors(&[a, ("b", "F4", 2, [8, 9])], 9)).unwrap();
    assert_eq!(index.get("b").map(|b| (b.element_type, b.contents.byte_len())), Some((None, 1)));
    for (b, data_len, phrase) in [
        (("b", "U8", 4, [4, 8]), 8, "expected a range from 8"),
        (("b", "U8", 4, [9, 13]), 13, "expected a range from 8"),
        (("b", "U8", 4, [8, 4]), 12, "expected a range from 8"),
        (("b", "F32", 2, [8, 12]), 12, "2xf32 takes 8 bytes, not 4"),
        (("b", "F32", u64::MAX, [8, 12]), 12, "too large"),
        (("b", "F4", 2, [8, u64::MAX]), 12, "cut short"),
        (("b", "U8", 4, [8, 12]), 11, "parameter \"b\": the file is cut short"),
        (("b", "U8", 4, [8, 12]), 14, "2 bytes follow"),
    ] {
        assert_rejected(parse(safetensors(&[a, b], data_len)), phrase);
    }
}

#[test]
fn a_repeated_name_is_rejected_in_every_format() {
    let renamed = |file: &[u8], from: &[u8], to: &[u8]| patched(file, find(file, from), to);
    for (file, name) in [
        (renamed(&chained_irpa(), b"w3", b"w1"), "w1"),
        (renamed(&read(gguf(None), "weights"), b"Q4_1", b"Q4_0"), "Q4_0"),
        (safetensors(&[("a", "U8", 1, [0, 1]), ("a", "U8", 1, [1, 2])], 2), "a"),
    ] {
        assert_rejected(parse(file), &format!("two parameters are named {name:?}"));
    }
}

#[test]
fn files_mistaken_for_weights_are_identified() {
    let directory = run_python(
        r"
        import pickle, zipfile
        pickle.dump({'w': [1.0]}, open('old.bin', 'wb'), protocol=2)
        with zipfile.ZipFile('new.bin', 'w') as archive:
            archive.write('old.bin', 'archive/data.pkl')
        ",
    );
    assert_rejected(parse(read(&directory, "old.bin")), "Python pickle");
    assert_rejected(parse(read(&directory, "new.bin")), "PyTorch checkpoint");
    assert_rejected(
        parse("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        "git lfs pull",
    );
    assert_rejected(parse("{\n  \"weight_map\": {}}"), "each shard");
    assert_rejected(parse("<!doctype html>"), "web page");
    assert_rejected(parse(""), "empty");
    assert_rejected(parse("weights"), "expected an .irpa, .safetensors or .gguf file");
}
