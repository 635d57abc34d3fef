//! Use from several threads at once.

use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use llamero_tensor::{Binary, DType, Scheduler, copy_n, get_n, set_n};

use crate::support::{buffer_types, entry, graph, mock, on_host, reference, values, vectors};

/// Runs each job on its own thread. A deadlock fails the test instead of hanging it.
fn race(jobs: Vec<impl FnOnce() + Send + 'static>) {
    let (count, (done, finished)) = (jobs.len(), channel());
    let start = Arc::new(Barrier::new(count));
    for job in jobs {
        let (start, done) = (start.clone(), done.clone());
        std::thread::spawn(move || {
            start.wait();
            job();
            done.send(()).unwrap();
        });
    }
    drop(done);
    (0..count).for_each(|_| finished.recv_timeout(Duration::from_secs(300)).unwrap());
}

#[test]
fn batches_that_name_the_same_buffers_in_opposite_orders_all_finish() {
    const THREADS: usize = 4;
    // Two buffers of each type. Every thread has a tensor of its own in each.
    let buffers: Vec<_> = (buffer_types().iter())
        .flat_map(|memory| [(); 2].map(|()| vectors(memory, DType::I8, [8; THREADS])))
        .collect();
    let job = |thread: usize| {
        let mut own: Vec<_> = buffers.iter().map(|tensors| tensors[thread].clone()).collect();
        move || {
            let mut rng = fastrand::Rng::with_seed(thread as u64);
            for _ in 0..3000 {
                rng.shuffle(&mut own);
                let (sources, targets) = own.split_at(4);
                let [writes, reads] =
                    [sources, targets].map(|side| [0, 1, 2, 3].map(|i| entry(&side[i], 0, 8 * i, 8)));
                let (mut sent, mut received) = ([0; 32], [0; 32]);
                rng.fill(&mut sent);
                set_n(&writes, &sent).unwrap();
                copy_n(&sources.iter().zip(targets).collect::<Vec<_>>()).unwrap();
                get_n(&reads, &mut received).unwrap();
                assert_eq!(received, sent);
            }
        }
    };
    race((0..THREADS).map(job).collect());
}

#[test]
fn schedulers_on_several_threads_share_back_ends_and_inputs() {
    let (backends, shared) = ([mock("A") as _, mock("B") as _, reference()], on_host(&[2.0]));
    let job = |thread: usize| {
        let (mut scheduler, shared) = (Scheduler::new(backends.clone()), shared.clone());
        move || {
            for round in 0..200 {
                let sum = on_host(&[round as f32]).add(&shared).unwrap();
                let product = sum.mul(&shared).unwrap();
                scheduler.pin(&sum, (thread + round) % 3).unwrap();
                scheduler.pin(&product, thread % 3).unwrap();
                scheduler.compute(&graph(&product)).unwrap();
                assert_eq!(values(&product), [2.0 * round as f32 + 4.0]);
            }
        }
    };
    race((0..4).map(job).collect());
}

#[test]
fn plans_of_one_scheduler_take_turns_with_its_memory() {
    let mut scheduler = Scheduler::new([reference()]);
    let job = |step: u16| {
        let (total, x) = (on_host(&[0.0]), on_host(&[f32::from(step)]));
        let doubled = x.add(&x).unwrap();
        let mut plan =
            scheduler.plan(&graph(&total.binary_in_place(Binary::Add, &doubled).unwrap())).unwrap();
        move || {
            (0..5000).for_each(|_| plan.run().unwrap());
            assert_eq!(values(&total), [10_000.0 * f32::from(step)]);
        }
    };
    race((1..=4).map(job).collect());
}
