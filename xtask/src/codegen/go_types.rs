//! Reads struct definitions from the reflection data of a 64-bit little-endian Go program.
//!
//! OpenAPI does not say which fields are pointers, which are left out when empty, or what their protobuf numbers are.
//! The struct tags do, and the server's own binary has them for exactly its release.

use std::collections::BTreeMap;

use crate::Result;

// The layout of Go's `internal/abi` types.
const TYPE_ALIGNMENT: usize = 32;
const FLAGS: usize = 20;
const KIND: usize = 23;
const NAME: usize = 40;
const ELEMENT: usize = 48;
const MAP_ELEMENT: usize = 56;
const FIELDS: usize = 56;
const FIELD_COUNT: usize = 64;
const PACKAGE: usize = 80;
const NAMED_STRUCT_SIZE: usize = 96;
const FIELD_SIZE: usize = 24;
const FLAG_NAMED: u8 = 4;
const NAME_HAS_TAG: u8 = 2;

pub enum Kind {
    Scalar(&'static str),
    Pointer(Type),
    Slice(Type),
    Map(Type),
    Struct,
    Other,
}

/// Where a type's descriptor lies in the file.
#[derive(Clone, Copy)]
pub struct Type(usize);

pub struct Program {
    bytes: Vec<u8>,
    /// Where the section of type descriptors starts in the file, and in memory.
    start: usize,
    address: usize,
    /// By package and name: `k8s.io/api/core/v1.Pod`.
    pub structs: BTreeMap<String, Type>,
}

impl Program {
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        if !bytes.starts_with(b"\x7fELF\x02\x01") {
            return Err("kube-apiserver is not a 64-bit little-endian ELF program".into());
        }
        let mut program = Self { bytes, start: 0, address: 0, structs: BTreeMap::new() };
        // A position-independent program keeps its descriptors with the relocated data.
        for section in [".data.rel.ro", ".rodata"] {
            let Some(header) = program.section(section) else { continue };
            (program.address, program.start) = (program.number(header + 16, 8), program.number(header + 24, 8));
            let end = program.start + program.number(header + 32, 8) - NAMED_STRUCT_SIZE;
            let found =
                (program.start..end).step_by(TYPE_ALIGNMENT).map(Type).filter(|at| program.is_named_struct(*at));
            program.structs = found.map(|at| (program.full_name(at), at)).collect();
            if !program.structs.is_empty() {
                return Ok(program);
            }
        }
        Err("kube-apiserver holds no Go type descriptors in the layout that codegen knows".into())
    }

    pub fn kind(&self, of: Type) -> Kind {
        let element = |offset| Type(self.follow(of.0 + offset));
        match self.bytes[of.0 + KIND] & 31 {
            1 => Kind::Scalar("bool"),
            5 => Kind::Scalar("int32"),
            2 | 6 => Kind::Scalar("int64"),
            8 => Kind::Scalar("uint8"),
            14 => Kind::Scalar("float64"),
            21 => Kind::Map(element(MAP_ELEMENT)),
            22 => Kind::Pointer(element(ELEMENT)),
            23 => Kind::Slice(element(ELEMENT)),
            24 => Kind::Scalar("string"),
            25 => Kind::Struct,
            _ => Kind::Other,
        }
    }

    /// `v1.RestartPolicy`; nothing for a type literal or a predeclared type.
    pub fn name(&self, of: Type) -> Option<&str> {
        let name = self.text(self.start + self.number(of.0 + NAME, 4) + 1).0.trim_start_matches('*');
        (self.bytes[of.0 + FLAGS] & FLAG_NAMED != 0 && name.contains('.')).then_some(name)
    }

    pub fn full_name(&self, structure: Type) -> String {
        let package = self.text(self.start + self.number(structure.0 + PACKAGE, 4) + 1).0;
        format!("{package}.{}", self.name(structure).and_then(|name| name.split_once('.')).unwrap_or_default().1)
    }

    /// The tag and type of each field.
    pub fn fields(&self, structure: Type) -> impl Iterator<Item = (&str, Type)> {
        (0..self.number(structure.0 + FIELD_COUNT, 8)).map(move |index| {
            let field = self.follow(structure.0 + FIELDS) + index * FIELD_SIZE;
            let name = self.follow(field);
            let tag = if self.bytes[name] & NAME_HAS_TAG == 0 { "" } else { self.text(self.text(name + 1).1).0 };
            (tag, Type(self.follow(field + 8)))
        })
    }

    /// The linker puts a struct's fields straight after it, which no other data imitates.
    fn is_named_struct(&self, at: Type) -> bool {
        self.bytes[at.0 + KIND] & 31 == 25
            && self.bytes[at.0 + FLAGS] & FLAG_NAMED != 0
            && self.number(at.0 + FIELDS, 8) == self.address + at.0 - self.start + NAMED_STRUCT_SIZE
    }

    fn section(&self, name: &str) -> Option<usize> {
        let (table, size, count) = (self.number(0x28, 8), self.number(0x3a, 2), self.number(0x3c, 2));
        let names = self.number(table + size * self.number(0x3e, 2) + 24, 8);
        let wanted = format!("{name}\0");
        let mut headers = (1..count).map(|index| table + size * index);
        headers.find(|header| self.bytes[names + self.number(*header, 4)..].starts_with(wanted.as_bytes()))
    }

    fn number(&self, at: usize, size: usize) -> usize {
        self.bytes[at..at + size].iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte))
    }

    fn follow(&self, pointer: usize) -> usize {
        self.number(pointer, 8) + self.start - self.address
    }

    /// A string with a varint for its length, and where it ends.
    fn text(&self, at: usize) -> (&str, usize) {
        let (length, start) = match usize::from(self.bytes[at]) {
            short @ ..128 => (short, at + 1),
            low => (low - 128 + (usize::from(self.bytes[at + 1]) << 7), at + 2),
        };
        (str::from_utf8(&self.bytes[start..start + length]).unwrap_or_default(), start + length)
    }
}
