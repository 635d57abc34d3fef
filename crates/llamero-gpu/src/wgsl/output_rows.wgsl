// For kernels whose workgroups are numbered along x, then y.

struct Place {
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
}

fn workgroup_number(place: Place) -> u32 {
    return place.id.x + place.id.y * place.grid.x;
}

// The index of row number `row` of the output.
fn row_index(row: u32) -> vec3u {
    let plane = row / arguments.output_size1;
    return vec3u(row % arguments.output_size1, plane % arguments.output_size2, plane / arguments.output_size2);
}

// The last workgroups of a grid can lie beyond the output.
fn is_inside(index: vec3u) -> bool {
    return index.z < arguments.output_size3;
}
