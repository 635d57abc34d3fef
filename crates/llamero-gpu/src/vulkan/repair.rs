//! Corrects naga's SPIR-V where it breaks rules that lavapipe forgives and real drivers need not.

use std::collections::HashSet;

const HEADER_WORDS: usize = 5;

const OP_MEMORY_MODEL: u32 = 14;
const OP_CAPABILITY: u32 = 17;
const OP_TYPE_ARRAY: u32 = 28;
const OP_TYPE_RUNTIME_ARRAY: u32 = 29;
const OP_TYPE_STRUCT: u32 = 30;
const OP_TYPE_POINTER: u32 = 32;
const OP_VARIABLE: u32 = 59;
const OP_LOAD: u32 = 61;
const OP_STORE: u32 = 62;
const OP_ACCESS_CHAIN: u32 = 65;
const OP_DECORATE: u32 = 71;
const OP_MEMBER_DECORATE: u32 = 72;
const OP_CONTROL_BARRIER: u32 = 224;
const OP_MATRIX_LOAD: u32 = 4457;
const OP_MATRIX_STORE: u32 = 4458;

struct Instruction {
    opcode: u32,
    operands: Vec<u32>,
}

pub(super) fn repair(words: &[u32]) -> Vec<u32> {
    let (header, mut rest) = words.split_at(HEADER_WORDS.min(words.len()));
    let mut instructions = Vec::new();
    while let Some((own, after)) =
        rest.first().and_then(|first| rest.split_at_checked((first >> 16).max(1) as usize))
    {
        instructions.push(Instruction { opcode: own[0] & 0xffff, operands: own[1..].to_vec() });
        rest = after;
    }
    strip_local_layouts(&mut instructions);
    strip_sixteen_bit_storage(&mut instructions);
    share_workgroup_memory(&mut instructions);
    let encode = |Instruction { opcode, operands }| {
        std::iter::once((operands.len() as u32 + 1) << 16 | opcode).chain(operands)
    };
    header.iter().copied().chain(instructions.into_iter().flat_map(encode)).collect()
}

/// naga gives every array and struct an explicit layout, which is invalid outside buffers.
fn strip_local_layouts(instructions: &mut Vec<Instruction>) {
    const BLOCK: u32 = 2;
    const ARRAY_STRIDE: u32 = 6;
    let mut in_buffers = HashSet::new();
    for instruction in instructions.iter() {
        if let (OP_DECORATE, [id, BLOCK]) = (instruction.opcode, &instruction.operands[..]) {
            in_buffers.insert(*id);
        }
    }
    // A type comes after the types that it holds.
    for instruction in instructions.iter().rev() {
        if let (OP_TYPE_ARRAY | OP_TYPE_RUNTIME_ARRAY | OP_TYPE_STRUCT, [id, members @ ..]) =
            (instruction.opcode, &instruction.operands[..])
            && in_buffers.contains(id)
        {
            in_buffers.extend(members);
        }
    }
    instructions.retain(|instruction| match (instruction.opcode, &instruction.operands[..]) {
        (OP_DECORATE, [id, ARRAY_STRIDE, _]) | (OP_MEMBER_DECORATE, [id, ..]) => in_buffers.contains(id),
        _ => true,
    });
}

/// naga asks for 16-bit buffers wherever `f16` appears. Ours is only in shared memory.
fn strip_sixteen_bit_storage(instructions: &mut Vec<Instruction>) {
    instructions.retain(|instruction| {
        !matches!((instruction.opcode, &instruction.operands[..]), (OP_CAPABILITY, [4433 | 4434]))
    });
}

/// Cooperative matrices bring Vulkan's memory model, under which a barrier orders only the accesses that are marked as
/// shared. naga marks none.
fn share_workgroup_memory(instructions: &mut [Instruction]) {
    const VULKAN_MODEL: u32 = 3;
    const WORKGROUP_CLASS: u32 = 4;
    const NON_PRIVATE: u32 = 0x20;
    const MAKE_AVAILABLE: u32 = 0x08;
    const MAKE_VISIBLE: u32 = 0x10;
    let operand = |opcode: u32, index: usize| {
        instructions.iter().find(|found| found.opcode == opcode)?.operands.get(index).copied()
    };
    // A barrier's first operand is the constant that means the workgroup.
    let (Some(VULKAN_MODEL), Some(scope)) = (operand(OP_MEMORY_MODEL, 1), operand(OP_CONTROL_BARRIER, 0))
    else {
        return;
    };

    // Pointer types and pointers alike.
    let mut shared = HashSet::new();
    for Instruction { opcode, operands } in instructions {
        match (*opcode, &operands[..]) {
            (OP_TYPE_POINTER, &[id, WORKGROUP_CLASS, _]) => _ = shared.insert(id),
            (OP_VARIABLE | OP_ACCESS_CHAIN, &[pointer_type, id, ..]) if shared.contains(&pointer_type) => {
                _ = shared.insert(id)
            }
            (OP_LOAD, [_, _, pointer]) | (OP_MATRIX_LOAD, [_, _, pointer, _, _])
                if shared.contains(pointer) =>
            {
                operands.extend([NON_PRIVATE | MAKE_VISIBLE, scope])
            }
            (OP_STORE, [pointer, _]) | (OP_MATRIX_STORE, [pointer, _, _, _]) if shared.contains(pointer) => {
                operands.extend([NON_PRIVATE | MAKE_AVAILABLE, scope])
            }
            _ => {}
        }
    }
}
