use std::io::ErrorKind;

use bytes::Bytes;
use trunnion_formats::text::{parse_array, parse_type};
use trunnion_formats::{Array, Result, npy};
use trunnion_testkit::{python, run_python, stdout_of, temp_dir};

use crate::{assert_rejected, cases, lies_within, read};

pub fn arrays(file: &Bytes) -> Result<Vec<Array>> {
    npy::Reader::new(file.clone())?.collect()
}

#[test]
fn every_dtype_shape_layout_and_version_is_read() {
    let directory = run_python(
        r"
        import itertools, ml_dtypes, numpy as np
        types = dict(i1='?', si8='i1', si16='i2', si32='i4', si64='i8', ui8='u1', ui16='u2',
                     ui32='u4', ui64='u8', f16='f2', f32='f4', f64='f8', cf64='c8', cf128='c16',
                     bf16=ml_dtypes.bfloat16, f8E5M2=ml_dtypes.float8_e5m2)
        types['*8'] = ml_dtypes.float8_e4m3fn
        shapes = [(), (5,), (0, 3), (2, 3), (2, 1, 3, 4)]
        versions = itertools.cycle([(1, 0), (2, 0), (3, 0)])
        random = np.random.default_rng(0)
        with open('cases.tsv', 'w') as table:
            every = itertools.product(types.items(), shapes, 'CF', '<>')
            for i, ((name, dtype), shape, order, endian) in enumerate(every):
                x = random.uniform(0, 100, shape)
                x = np.asarray(x > 50 if name == 'i1' else x * (1 + 2j) if 'c' in name else x)
                x = x.astype(dtype)
                open(f'{i}.bin', 'wb').write(x.tobytes())
                if endian == '>' and isinstance(dtype, str):
                    x = x.astype(x.dtype.newbyteorder('>'))
                with open(f'{i}.npy', 'wb') as file:
                    np.lib.format.write_array(file, x.copy(order), next(versions))
                print(i, 'x'.join([*map(str, shape), name]), order + endian, sep='\t', file=table)
        ",
    );
    for [stem, tensor_type, layout] in cases(&directory) {
        let (element_type, shape) = parse_type(&tensor_type).unwrap();
        let expected = Array::new(element_type, shape, read(&directory, &format!("{stem}.bin")));
        let file = read(&directory, &format!("{stem}.npy"));
        let found = arrays(&file).unwrap();
        assert_eq!(found, [expected.unwrap()], "{layout}");
        assert!(layout != "C<" || lies_within(found[0].data(), &file), "{tensor_type} was copied");
    }
}

/// Each file holds the same three arrays.
const SEVERAL: &str = r"
    import numpy as np
    arrays = np.arange(6, dtype='>f4').reshape(3, 2).T, np.int64(-7), np.array([True, False])
    with open('appended.npy', 'wb') as file:
        for array in arrays:
            np.save(file, array)
    np.savez('stored.npz', z=arrays[0], y=arrays[1], x=arrays[2])
    np.savez_compressed('deflated.npz', *arrays)
    ";

#[test]
fn several_arrays_come_in_order() {
    let directory = run_python(SEVERAL);
    let expected =
        ["2x3xf32=[0 2 4][1 3 5]", "si64=-7", "2xi1=1 0"].map(|t| parse_array(t).unwrap());
    for name in ["appended.npy", "stored.npz", "deflated.npz"] {
        let file = read(&directory, name);
        let found = arrays(&file).unwrap();
        assert_eq!(found, expected, "{name}");
        assert_eq!(lies_within(found[1].data(), &file), name != "deflated.npz");
    }

    let file = read(&directory, "appended.npy");
    let cut = npy::Reader::new(file.slice(..file.len() - 1)).unwrap();
    assert_eq!(cut.take(9).map(|array| array.is_ok()).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn errors_explain_why_a_file_is_not_a_tensor() {
    let directory = run_python(
        r"
        import numpy as np, zipfile
        np.save('object.npy', np.array([{}, 1]))
        np.save('string.npy', np.array(['cat']))
        np.save('date.npy', np.array(['2020-01-01'], 'M8[D]'))
        np.save('record.npy', np.zeros(2, [('a', 'f4')]))
        np.save('long.npy', np.zeros(2, np.longdouble))
        np.savez('labels.npz', labels=['cat'])
        np.savez('good.npz', np.full(4, 0x55, 'u1'))
        open('flipped.npz', 'wb').write(open('good.npz', 'rb').read().replace(b'UUUU', b'UUUV'))
        with zipfile.ZipFile('bzip2.npz', 'w', zipfile.ZIP_BZIP2) as archive:
            archive.write('long.npy')
        with open('huge.npy', 'wb') as file:
            header = dict(descr='<f4', fortran_order=True, shape=(1 << 30, 1 << 20))
            np.lib.format.write_array_header_1_0(file, header)
        np.savetxt('text.npy', [1, 2])
        open('empty.npy', 'w')
        ",
    );
    for (name, phrase) in [
        ("object.npy", "holds Python objects"),
        ("string.npy", "holds strings"),
        ("date.npy", "holds dates"),
        ("record.npy", "structured dtype"),
        ("long.npy", "dtype \"<f16\""),
        ("labels.npz", "member \"labels.npy\": the array holds strings"),
        ("flipped.npz", "checksum"),
        ("bzip2.npz", "compression method"),
        ("huge.npy", "cut short"),
        ("text.npy", "as numpy.save writes it"),
        ("empty.npy", "as numpy.save writes it"),
    ] {
        assert_rejected(arrays(&read(&directory, name)), phrase);
    }
}

#[test]
fn numpy_loads_what_is_written() {
    let written = [
        ("2x3xf32=1 2 3 4 5 6", "float32 (2, 3) [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]"),
        ("f64=2.5", "float64 () 2.5"),
        ("1xf16=0.5", "float16 (1,) [0.5]"),
        ("0x3xi32", "int32 (0, 3) []"),
        ("2xi64=-1 2", "int64 (2,) [-1, 2]"),
        ("2xui8=1 255", "uint8 (2,) [1, 255]"),
        ("2xi1=1 0", "bool (2,) [True, False]"),
        ("cf64=0000803F00000040", "complex64 () (1+2j)"),
        ("2xbf16=1 -96", "bfloat16 (2,) [1.0, -96.0]"),
        ("2xf8E5M2=1 -96", "float8_e5m2 (2,) [1.0, -96.0]"),
    ];
    let directory = temp_dir();
    let mut file = std::fs::File::create(directory.path().join("all.npy")).unwrap();
    for (text, _) in written {
        npy::write(&parse_array(text).unwrap(), &mut file).unwrap();
    }
    let script = "import ml_dtypes, numpy as np
file = open('all.npy', 'rb')
while file.peek():
    x = np.load(file)
    x = x.view({'|V2': ml_dtypes.bfloat16, '|V1': ml_dtypes.float8_e5m2}.get(x.dtype.str, x.dtype))
    print(x.dtype, x.shape, x.tolist())";
    let loaded = stdout_of(python().args(["-c", script]).current_dir(&directory));
    assert_eq!(loaded.lines().collect::<Vec<_>>(), written.map(|(_, expected)| expected));
    assert_eq!(
        Ok(&arrays(&read(&directory, "all.npy")).unwrap()[8]),
        parse_array(written[8].0).as_ref()
    );
}

#[test]
fn packed_elements_are_not_written() {
    let mut file = Vec::new();
    let error = npy::write(&parse_array("4xi4").unwrap(), &mut file).unwrap_err();
    assert_eq!((error.kind(), file.len()), (ErrorKind::InvalidInput, 0));
}
