//! Runs the AMX instructions that a CPU refuses, so that the kernels are tested as they are built.
//!
//! It follows Intel's manual, and stops the test at whatever would fault there. It knows only whole
//! tiles, and sums more exactly than the hardware does.

#![allow(unsafe_code)]

use std::cell::RefCell;

use hone_graph::reference::math::dot;
use hone_weights::TensorType;
use libc::{REG_R8, REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RSI, REG_RSP};

type Tile = [[u32; 16]; 16];

thread_local! {
    /// `None` until they are configured.
    static TILES: RefCell<Option<[Tile; 8]>> = const { RefCell::new(None) };
}

pub fn install() {
    // SAFETY: all zeros are a valid action, and the handler has the form that the flag announces.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (run_instruction as *const () as _, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(libc::SIGILL, &action, std::ptr::null_mut()), 0);
    }
}

extern "C" fn run_instruction(_: i32, _: *mut libc::siginfo_t, context: &mut libc::ucontext_t) {
    let registers = &mut context.uc_mcontext.gregs;
    // SAFETY: more code follows every instruction.
    let code = unsafe { *(registers[libc::REG_RIP as usize] as *const [u8; 10]) };
    let instruction = Instruction::decode(code, registers);
    // SAFETY: it accesses just the memory that the instruction would.
    TILES.with_borrow_mut(|tiles| unsafe { instruction.run(tiles) });
    registers[libc::REG_RIP as usize] += instruction.len;
}

struct Instruction {
    /// The prefix that VEX stands for, and the opcode.
    operation: (u8, u8),
    /// Those that `reg`, `r/m` and `vvvv` name.
    tiles: [usize; 3],
    start: i64,
    pitch: i64,
    len: i64,
}

impl Instruction {
    fn decode(code: [u8; 10], registers: &[i64]) -> Self {
        let [0xC4, first, second, opcode, operands, scaled_index, ..] = code else {
            panic!("{code:02x?} is not AMX");
        };
        assert_eq!((first & 0x9F, second & 0x84), (0x82, 0), "{code:02x?} is not AMX");
        let register = |number: u8, is_high: bool| {
            let low = [REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI];
            let number = usize::from(number & 7);
            registers[if is_high { REG_R8 as usize + number } else { low[number] as usize }]
        };
        let (mode, has_index) = (operands >> 6, operands >> 6 != 3 && operands & 7 == 4);
        let base = register(if has_index { scaled_index } else { operands }, first & 0x20 == 0);
        let len = 5 + usize::from(has_index);
        assert!(mode != 2, "the kernels have no long displacement");
        Self {
            operation: ([0, 0x66, 0xF3, 0xF2][usize::from(second & 3)], opcode),
            tiles: [operands >> 3 & 7, operands & 7, !second >> 3 & 15].map(usize::from),
            start: base + if mode == 1 { i64::from(code[len] as i8) } else { 0 },
            pitch: register(scaled_index >> 3, first & 0x40 == 0) << (scaled_index >> 6),
            len: len as i64 + i64::from(mode == 1),
        }
    }

    /// # Safety
    /// The memory that the instruction names may be accessed.
    unsafe fn run(&self, tiles: &mut Option<[Tile; 8]>) {
        let line = |row: usize| (self.start + row as i64 * self.pitch) as *mut [u32; 16];
        if self.operation == (0, 0x49) {
            let mut whole_tiles = [0; 64];
            whole_tiles[0] = 1;
            (0..8).for_each(|tile| (whole_tiles[16 + 2 * tile], whole_tiles[48 + tile]) = (64, 16));
            // SAFETY: passed on to the caller.
            assert_eq!(unsafe { *(self.start as *const [u8; 64]) }, whole_tiles);
            *tiles = Some(Default::default());
            return;
        }
        let (tiles, tile) = (tiles.as_mut().expect("configured tiles"), self.tiles[0]);
        match self.operation {
            (0xF2, 0x49) => tiles[tile] = Tile::default(),
            (0xF2 | 0x66, 0x4B) => {
                // SAFETY: passed on to the caller.
                tiles[tile] = std::array::from_fn(|row| unsafe { line(row).read_unaligned() });
            }
            (0xF3, 0x4B) => {
                // SAFETY: passed on to the caller.
                (0..16).for_each(|row| unsafe { line(row).write_unaligned(tiles[tile][row]) });
            }
            (0xF3, 0x5C) => {
                let [sums, rows, columns] =
                    tiles.get_disjoint_mut(self.tiles).expect("three tiles");
                add_product(sums, rows, columns);
            }
            other => panic!("{other:02x?} is not emulated"),
        }
    }
}

fn add_product(sums: &mut Tile, rows: &Tile, columns: &Tile) {
    let floats = |tile: &Tile| {
        let mut floats = [[0.0; 32]; 16];
        TensorType::Bf16.decode(bytemuck::cast_slice(tile), floats.as_flattened_mut());
        floats
    };
    let transposed = std::array::from_fn(|column| columns.map(|line| line[column]));
    let (rows, columns) = (floats(rows), floats(&transposed));
    for (sums, row) in sums.iter_mut().zip(&rows) {
        for (sum, column) in sums.iter_mut().zip(&columns) {
            *sum = (f32::from_bits(*sum) + dot(row, column)).to_bits();
        }
    }
}
