//! Contexts, buffers and buffer types.

use std::any::Any;

use llamero_tensor::backend::{HostMemory, host_buffer_type};
use llamero_tensor::mock::{Call, Mock, MockOptions};
use llamero_tensor::{Backend, Buffer, Context, DType, ErrorKind, GraphAllocator, Tensor, Usage};

use crate::support::{buffer_types, bytes, graph, kind, values, vectors};

#[test]
fn one_call_gives_a_context_a_named_buffer_that_holds_it() {
    for memory in buffer_types() {
        let mut context = Context::no_alloc();
        let tensor = context.tensor(DType::F32, &[1000]).unwrap();
        assert_eq!(tensor.location(), None);

        let [buffer] = context.allocate(&memory).unwrap().try_into().unwrap();
        assert_eq!((buffer.name(), buffer.size()), (memory.name(), 4000));
        assert_eq!(tensor.location().unwrap().buffer, buffer);
        assert_eq!(values(&tensor), [0.0; 1000]);
    }
}

#[test]
fn buffer_types_describe_themselves() {
    let host = host_buffer_type();
    assert_eq!((host.name(), host.alignment(), host.is_host()), ("CPU", 64, true));
    let device =
        Mock::with_options(MockOptions::default().name("A").alignment(256).max_size(999)).buffer_type();
    assert_eq!(
        (device.name(), device.alignment(), device.max_size(), device.is_host()),
        ("A", 256, 999, false)
    );
    assert_eq!(kind(Buffer::new(&device, 1000)), ErrorKind::OutOfMemory);
    assert_eq!(kind(Buffer::new(&host, isize::MAX as usize)), ErrorKind::OutOfMemory);
    assert_eq!(Buffer::new(&host, 0).unwrap().size(), 0);
}

#[test]
fn two_contexts_get_separate_buffers() {
    for memory in buffer_types() {
        let ([a], [b]) = (vectors(&memory, DType::F32, [100]), vectors(&memory, DType::F32, [200]));
        assert_ne!(a.location().unwrap().buffer, b.location().unwrap().buffer);
        a.set(&[1.0f32; 100]).unwrap();
        b.set(&[2.0f32; 200]).unwrap();
        assert_eq!((values(&a), values(&b)), (vec![1.0; 100], vec![2.0; 200]));
    }
}

#[test]
fn a_context_with_memory_allocates_at_once_until_it_is_full() {
    let mut context = Context::with_capacity(128).unwrap();
    let first = context.tensor(DType::F32, &[3]).unwrap().named("first");
    first.set(&[1.0f32, 2.0, 3.0]).unwrap();
    assert_eq!((context.is_no_alloc(), context.used(), context.capacity()), (false, 64, 128));

    assert_eq!(kind(context.tensor(DType::F32, &[17])), ErrorKind::OutOfMemory);
    context.tensor(DType::F32, &[16]).unwrap().memset(0xff, 0, 64).unwrap();
    assert_eq!((context.used(), context.tensors().len()), (128, 2));
    assert_eq!(values(context.find("first").unwrap()), [1.0, 2.0, 3.0]);
    assert!(context.find("second").is_none());
}

#[test]
fn no_alloc_can_be_switched_on_and_allocation_skips_what_has_memory() {
    let mut context = Context::with_capacity(1 << 24).unwrap();
    let early = context.tensor(DType::F32, &[4]).unwrap();
    context.set_no_alloc(true);
    let late = context.tensor(DType::F32, &[100]).unwrap();
    context.adopt(late.slice(0, 10..20).unwrap()).unwrap();
    assert_eq!(kind(late.to_vec::<f32>()), ErrorKind::Unallocated);

    let device = Mock::new().buffer_type();
    let sizes: Vec<_> = context.allocate(&device).unwrap().iter().map(Buffer::size).collect();
    assert_eq!(sizes, [400]);
    assert_eq!([&early, &late].map(|t| t.location().unwrap().buffer.name().to_owned()), ["CPU", "Mock"]);
    assert_eq!(context.allocate(&device).unwrap(), []);
}

#[test]
fn a_size_limit_spreads_a_context_over_several_buffers() {
    let mock = Mock::with_options(MockOptions::default().alignment(128).max_size(300));
    let tensors = vectors(&mock.buffer_type(), DType::I8, [100, 172, 1, 300, 128, 128]);
    let places = tensors.each_ref().map(|t| t.location().map(|at| (at.buffer.size(), at.offset)).unwrap());
    assert_eq!(places, [(300, 0), (300, 128), (1, 0), (300, 0), (256, 0), (256, 128)]);
    assert_eq!(mock.take_counts().allocations, 4);

    for (tensor, value) in tensors.iter().zip(1..) {
        tensor.memset(value, 0, tensor.byte_len()).unwrap();
    }
    for (tensor, value) in tensors.iter().zip(1..) {
        assert_eq!(bytes(tensor), vec![value; tensor.byte_len()]);
    }
}

#[test]
fn a_failed_allocation_changes_nothing() {
    let mock = Mock::with_options(MockOptions::default().max_size(100));
    let mut context = Context::no_alloc();
    let tensors = [100, 100].map(|len| context.tensor(DType::I8, &[len]).unwrap());
    mock.fail(Call::Allocate, 1);
    assert_eq!(kind(context.allocate(&mock.buffer_type())), ErrorKind::OutOfMemory);

    context.tensor(DType::I8, &[101]).unwrap();
    let error = context.allocate(&mock.buffer_type()).unwrap_err();
    assert_eq!(error.to_string(), "i8[101] exceeds the largest Mock buffer, 100 bytes");
    assert_eq!((tensors.map(|tensor| tensor.location()), mock.allocated()), ([None, None], 0));
}

#[test]
fn a_buffer_has_a_usage_and_can_be_cleared() {
    for memory in buffer_types() {
        let [small, large] = vectors(&memory, DType::I8, [3, 200_001]);
        let buffer = small.location().unwrap().buffer;
        assert_eq!(buffer.usage(), Usage::Any);
        buffer.set_usage(Usage::Weights);
        assert_eq!(large.location().unwrap().buffer.usage(), Usage::Weights);

        buffer.clear(7).unwrap();
        assert_eq!((bytes(&small), bytes(&large)), (vec![7; 3], vec![7; 200_001]));
    }
}

#[test]
fn host_memory_is_wrapped_without_a_copy() {
    let floats: Vec<f32> = (0..20).map(|value| value as f32).collect();
    let address = floats.as_ptr().addr();
    let buffer = Buffer::from_vec(floats);
    assert_eq!(buffer.memory::<HostMemory>().unwrap().read().as_ptr().addr(), address);
    assert_eq!(
        values(&Tensor::in_buffer(&buffer, 64, DType::F32, &[2, 2]).unwrap()),
        [16.0, 17.0, 18.0, 19.0]
    );

    assert_eq!(kind(Tensor::in_buffer(&buffer, 64, DType::F32, &[5])), ErrorKind::OutOfRange);
    assert_eq!(kind(Tensor::in_buffer(&buffer, usize::MAX - 63, DType::F32, &[20])), ErrorKind::OutOfRange);
    assert_eq!(kind(Tensor::in_buffer(&buffer, 4, DType::F32, &[1])), ErrorKind::Invalid);
}

#[test]
fn shared_bytes_are_read_only_at_any_alignment() {
    let shared = llamero_tensor::SharedBytes::from((0..16).collect::<Vec<u8>>());
    for start in 0..4 {
        let buffer = Buffer::from_shared(shared.slice(start..start + 5).unwrap()).unwrap();
        let tensor = Tensor::in_buffer(&buffer, 0, DType::I8, &[5]).unwrap();
        assert_eq!(kind(tensor.set_bytes(0, &[9])), ErrorKind::ReadOnly);
        assert_eq!(kind(buffer.clear(0)), ErrorKind::ReadOnly);
        assert_eq!(bytes(&tensor), shared[start..start + 5]);
    }
}

#[test]
fn handles_can_be_dropped_in_any_order() {
    for mut order in 0..720 {
        let mock = Mock::new();
        let mut context = Context::no_alloc();
        let x = context.tensor(DType::F32, &[2]).unwrap();
        let buffers = context.allocate(&mock.buffer_type()).unwrap();
        x.set(&[3.0f32, 4.0]).unwrap();
        let square = x.mul(&x).unwrap();
        let (graph, mut allocator) = (graph(&square), GraphAllocator::new(mock.clone()));
        let mut plan = allocator.allocate(&graph).unwrap();

        let mut handles: Vec<Box<dyn Any>> = vec![
            Box::new(mock),
            Box::new(context),
            Box::new(buffers),
            Box::new(x),
            Box::new(graph),
            Box::new(allocator),
        ];
        for left in (1..=6).rev() {
            handles.remove(order % left);
            order /= left;
            plan.run().unwrap();
            assert_eq!(values(&square), [9.0, 16.0]);
        }
        drop(plan);
        assert_eq!(values(&square), [9.0, 16.0]);
    }
}

#[test]
fn memory_is_freed_with_its_last_handle() {
    let mock = Mock::new();
    let [x] = vectors(&mock.buffer_type(), DType::F32, [100]);
    let sum = x.add(&x).unwrap();
    let view = x.slice(0, 0..1).unwrap();
    GraphAllocator::new(mock.clone()).allocate(&graph(&sum)).unwrap().run().unwrap();
    drop(x);
    assert_eq!(mock.allocated(), 800);
    drop(sum);
    assert_eq!(mock.allocated(), 400);
    drop(view);
    assert_eq!(mock.allocated(), 0);
}
