// Moves one run of bytes for each workgroup, at any alignment. A thread makes one word of the destination at a time.
//
// Runs can share a word, with each other or with a source in the same buffer, so every access is atomic.

const THREADS = 64u;

struct Run {
    source: u32,
    destination: u32,
    len: u32,
}

struct Arguments {
    first_run: u32,
}

var<immediate> arguments: Arguments;
@group(0) @binding(0) var<storage, read_write> runs: array<Run>;
@group(0) @binding(1) var<storage, read_write> source: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read_write> destination: array<atomic<u32>>;

// A word that starts with the `count` bytes from `at` on.
fn load(at: u32, count: u32) -> u32 {
    let skipped = at & 3u;
    var bytes = atomicLoad(&source[at >> 2u]) >> (8u * skipped);
    if skipped + count > 4u {
        bytes |= atomicLoad(&source[(at >> 2u) + 1u]) << (32u - 8u * skipped);
    }
    return bytes;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) place: vec3u, @builtin(local_invocation_index) thread: u32) {
    let run = runs[arguments.first_run + place.x];
    let end = run.destination + run.len;
    for (var word = (run.destination >> 2u) + thread; 4u * word < end; word += THREADS) {
        let first = max(4u * word, run.destination);
        let count = min(4u * word + 4u, end) - first;
        let bytes = load(run.source + (first - run.destination), count);
        if count == 4u {
            atomicStore(&destination[word], bytes);
        } else {
            let shift = 8u * (first & 3u);
            let mask = ((1u << (8u * count)) - 1u) << shift;
            atomicAnd(&destination[word], ~mask);
            atomicOr(&destination[word], (bytes << shift) & mask);
        }
    }
}
