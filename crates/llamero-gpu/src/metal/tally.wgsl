// Ends each submission. wgpu does not ask Metal whether a command buffer failed, so the host checks this count instead.

struct Status {
    fault: vec4u,
    completed: u32,
    // Copy commands get a command buffer of their own, whose last one sets this.
    copied: u32,
}

@group(0) @binding(0) var<storage, read_write> status: Status;

@compute @workgroup_size(1)
fn main() {
    status.completed += 1u + status.copied;
    status.copied = 0u;
}
