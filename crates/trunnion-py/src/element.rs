//! Maps element types to DLPack's type codes and numpy's type names.

use dlpark::ffi::{DLDataType, DLDataTypeCode as Code};
use trunnion::ElementType as Type;

pub const COUNT: usize = 24;

/// A DLPack code or a numpy name maps to the first matching row, so signed integers are imported
/// as signless.
const TYPES: [(Type, Code, &str); COUNT] = [
    (Type::F32, Code::FLOAT, "float32"),
    (Type::F16, Code::FLOAT, "float16"),
    (Type::F64, Code::FLOAT, "float64"),
    (Type::BOOL, Code::BOOL, "bool"),
    (Type::I8, Code::INT, "int8"),
    (Type::I16, Code::INT, "int16"),
    (Type::I32, Code::INT, "int32"),
    (Type::I64, Code::INT, "int64"),
    (Type::SI8, Code::INT, "int8"),
    (Type::SI16, Code::INT, "int16"),
    (Type::SI32, Code::INT, "int32"),
    (Type::SI64, Code::INT, "int64"),
    (Type::UI8, Code::UINT, "uint8"),
    (Type::UI16, Code::UINT, "uint16"),
    (Type::UI32, Code::UINT, "uint32"),
    (Type::UI64, Code::UINT, "uint64"),
    (Type::COMPLEX64, Code::COMPLEX, "complex64"),
    (Type::COMPLEX128, Code::COMPLEX, "complex128"),
    (Type::BF16, Code::BFLOAT, "bfloat16"),
    (Type::F8_E5M2, Code::FLOAT8_E5M2, "float8_e5m2"),
    (Type::F8_E4M3_FN, Code::FLOAT8_E4M3FN, "float8_e4m3fn"),
    (Type::F8_E5M2_FNUZ, Code::FLOAT8_E5M2FNUZ, "float8_e5m2fnuz"),
    (Type::F8_E4M3_FNUZ, Code::FLOAT8_E4M3FNUZ, "float8_e4m3fnuz"),
    (Type::F8_E8M0_FNU, Code::FLOAT8_E8M0FNU, "float8_e8m0fnu"),
];

fn dlpack_type(element_type: Type, code: Code) -> DLDataType {
    DLDataType::scalar(code, element_type.bit_width() as u8)
}

pub fn from_dlpack(dtype: DLDataType) -> Option<Type> {
    TYPES.iter().find(|row| dlpack_type(row.0, row.1) == dtype).map(|row| row.0)
}

pub fn to_dlpack(element_type: Type) -> Option<DLDataType> {
    TYPES.iter().find(|row| row.0 == element_type).map(|row| dlpack_type(row.0, row.1))
}

pub fn from_name(name: &str) -> Option<Type> {
    TYPES.iter().find(|row| row.2 == name).map(|row| row.0)
}

/// Returns numpy's name for the type, or else its name in MLIR.
pub fn name(element_type: Type) -> String {
    index_and_name(element_type).map_or_else(|| element_type.to_string(), |(_, name)| name.into())
}

/// Returns the type's index in the table, which is less than [`COUNT`], and numpy's name for it.
pub fn index_and_name(element_type: Type) -> Option<(usize, &'static str)> {
    TYPES.iter().position(|row| row.0 == element_type).map(|index| (index, TYPES[index].2))
}
