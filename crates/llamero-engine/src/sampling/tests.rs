use super::*;

const BAN: f32 = f32::NEG_INFINITY;

fn unfiltered() -> SamplingParams {
    SamplingParams { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, seed: Some(1), ..Default::default() }
}

fn greedy() -> SamplingParams {
    SamplingParams { temperature: 0.0, ..Default::default() }
}

fn sample_once(params: SamplingParams, history: &[u32], logits: &[f32]) -> Result<u32, Error> {
    let mut sampler = Sampler::new(params)?;
    history.iter().for_each(|&token| sampler.accept(token));
    sampler.sample(logits)
}

/// The definition, step by step, on a sorted copy of the vocabulary and with the standard `exp`.
fn naive(params: &SamplingParams, history: &[u32], logits: &[f32], unit: f64) -> u32 {
    let mut logits = logits.to_vec();
    for &(token, bias) in &params.logit_bias {
        logits[token as usize] += bias;
    }
    let recent = &history[history.len().saturating_sub(params.repeat_last_n)..];
    for (token, logit) in logits.iter_mut().enumerate() {
        let count = recent.iter().filter(|&&seen| seen as usize == token).count();
        if count > 0 {
            *logit =
                if *logit > 0.0 { *logit / params.repeat_penalty } else { *logit * params.repeat_penalty };
            *logit -= count as f32 * params.frequency_penalty + params.presence_penalty;
        }
    }
    let mut kept: Vec<usize> = (0..logits.len()).collect();
    kept.sort_by(|&a, &b| logits[b].partial_cmp(&logits[a]).unwrap());
    if params.temperature <= 0.0 {
        return kept[0] as u32;
    }
    let softmax = |kept: &[usize], temperature: f32| -> Vec<f64> {
        let weights = kept.iter().map(|&token| (f64::from(logits[token]) / f64::from(temperature)).exp());
        let total: f64 = weights.clone().sum();
        weights.map(|weight| weight / total).collect()
    };
    let count_until = |probabilities: Vec<f64>, bound: f64| {
        let sums = probabilities.iter().scan(0.0, |sum, p| {
            *sum += p;
            Some(*sum)
        });
        sums.take_while(|&sum| sum < bound).count()
    };
    let limited = (1..logits.len()).contains(&params.top_k);
    if limited {
        kept.truncate(params.top_k);
    }
    if params.top_p < 1.0 {
        kept.truncate(count_until(softmax(&kept, 1.0), params.top_p.into()) + 1);
    }
    let probabilities = softmax(&kept, 1.0);
    kept.truncate(probabilities.iter().filter(|&&p| p >= probabilities[0] * f64::from(params.min_p)).count());
    if !limited && params.top_p == 1.0 {
        kept.sort_unstable();
    }
    kept[count_until(softmax(&kept, params.temperature), unit)] as u32
}

#[test]
fn agrees_with_the_naive_sampler() {
    fn pick<T: Copy>(random: &mut SplitMix64, options: &[T]) -> T {
        options[random.next_u64() as usize % options.len()]
    }
    for seed in 0..600 {
        let random = &mut SplitMix64::new(!seed);
        let vocabulary = pick(random, &[5, 63, 64, 65, 300, 1000]);
        let biases = [(1, BAN), (vocabulary - 1, 2.5), (0, -1.0), (vocabulary - 1, 0.5)];
        let params = SamplingParams {
            temperature: pick(random, &[0.0, 0.3, 0.8, 1.0, 2.5]),
            top_k: pick(random, &[0, 0, 1, 3, 40, 64, usize::MAX]),
            top_p: pick(random, &[0.0, 0.4713, 0.9517, 1.0, 1.0]),
            min_p: pick(random, &[0.0, 0.0, 0.05, 0.4, 1.0]),
            repeat_penalty: pick(random, &[1.0, 0.5, 1.3]),
            repeat_last_n: pick(random, &[0, 1, 4, usize::MAX]),
            presence_penalty: pick(random, &[0.0, 0.75, -0.5]),
            frequency_penalty: pick(random, &[0.0, 0.25]),
            seed: Some(seed),
            logit_bias: biases[..pick(random, &[0, 2, 4])].to_vec(),
            ..SamplingParams::default()
        };
        // Coarse steps give many ties. Rising logits make every token displace another.
        let (steps, rising) = (pick(random, &[2.0, 4096.0]), pick(random, &[false, false, true]));
        let mut logits: Vec<f32> = (0..vocabulary)
            .map(|_| ((random.next_unit() * 12.0 - 8.0) * steps).round() / steps)
            .map(|x| x as f32)
            .collect();
        if rising {
            logits.sort_by(f32::total_cmp);
        }
        logits[2] = BAN;

        let mut sampler = Sampler::new(params.clone()).unwrap();
        let mut units = SplitMix64::new(seed);
        let mut history = Vec::new();
        for _ in 0..20 {
            let expected = naive(&params, &history, &logits, units.next_unit());
            assert_eq!(sampler.sample(&logits), Ok(expected), "{params:?} after {history:?}");
            sampler.accept(expected);
            history.push(expected);
        }
    }
}

#[test]
fn frequencies_match_closed_forms() {
    const DRAWS: u32 = 20_000;
    let logits = [0.1f32, 0.4, 0.2, 0.3].map(f32::ln);
    let cases: [(SamplingParams, [f64; 4]); 8] = [
        (unfiltered(), [1.0, 4.0, 2.0, 3.0]),
        (SamplingParams { temperature: 0.5, ..unfiltered() }, [1.0, 16.0, 4.0, 9.0]),
        (SamplingParams { top_k: 2, ..unfiltered() }, [0.0, 4.0, 0.0, 3.0]),
        (SamplingParams { top_p: 0.75, ..unfiltered() }, [0.0, 4.0, 2.0, 3.0]),
        // Top-p sees what top-k left: 7/9 reaches 0.75.
        (SamplingParams { top_k: 3, top_p: 0.75, ..unfiltered() }, [0.0, 4.0, 0.0, 3.0]),
        // It sees neither min-p nor the temperature.
        (SamplingParams { top_p: 0.75, min_p: 0.3, temperature: 0.5, ..unfiltered() }, [0.0, 16.0, 4.0, 9.0]),
        (SamplingParams { min_p: 0.6, ..unfiltered() }, [0.0, 4.0, 0.0, 3.0]),
        (SamplingParams { logit_bias: vec![(1, BAN), (0, 5f32.ln())], ..unfiltered() }, [5.0, 0.0, 2.0, 3.0]),
    ];
    for (params, odds) in cases {
        let mut sampler = Sampler::new(params.clone()).unwrap();
        let mut counts = [0.0; 4];
        for _ in 0..DRAWS {
            counts[sampler.sample(&logits).unwrap() as usize] += 1.0;
        }
        for (count, odd) in counts.iter().zip(odds) {
            let p = odd / odds.iter().sum::<f64>();
            let mean = f64::from(DRAWS) * p;
            assert!((count - mean).abs() <= 4.0 * (mean * (1.0 - p)).sqrt(), "{params:?}: {counts:?}");
        }
    }
}

#[test]
fn a_seed_fixes_the_tokens() {
    // SplitMix64's published outputs for this seed. Among 256 equal tokens, the top byte chooses.
    let published: [u64; 4] =
        [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431];
    let mut generator = SplitMix64::new(1_234_567);
    let mut sampler = Sampler::new(SamplingParams { seed: Some(1_234_567), ..unfiltered() }).unwrap();
    for output in published {
        assert_eq!(generator.next_u64(), output);
        assert!(sampler.sample(&[f32::NAN]).is_err(), "and it uses up no random number");
        assert_eq!(sampler.sample(&[0.0; 256]), Ok((output >> 56) as u32));
    }
}

#[test]
fn a_picked_seed_replays() {
    let run = |seed| {
        let mut sampler = Sampler::new(SamplingParams { seed, ..unfiltered() }).unwrap();
        (sampler.seed(), [(); 16].map(|()| sampler.sample(&[0.0; 256]).unwrap()))
    };
    let first = run(None);
    assert_eq!(run(Some(first.0)), first);
    assert_ne!(run(None), first);
}

#[test]
fn exp_is_accurate() {
    for step in 0..=87_000 {
        let x = step as f32 / -1000.0;
        assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{x}");
    }
    assert_eq!([0.0, -88.0, f32::MIN, BAN].map(exp), [1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn ties_go_to_the_lowest_id() {
    assert_eq!(sample_once(greedy(), &[], &[1.0, 3.0, 3.0]), Ok(1));
    assert_eq!(sample_once(SamplingParams { top_p: 0.0, ..unfiltered() }, &[], &[-1.0, -0.0, 0.0]), Ok(1));
}

#[test]
fn penalties_cover_only_the_window() {
    let params = SamplingParams { repeat_penalty: 2.0, repeat_last_n: 2, ..greedy() };
    assert_eq!(sample_once(params.clone(), &[0, 2], &[3.0, 2.0, 0.0]), Ok(1));
    assert_eq!(sample_once(params.clone(), &[0, 2], &[-2.0, -3.0, -9.0]), Ok(1));
    assert_eq!(sample_once(params, &[0, 2, 2], &[3.0, 2.0, 0.0]), Ok(0));
}

#[test]
fn extreme_values_still_choose_the_best() {
    let boosted = SamplingParams { logit_bias: vec![(1, f32::MAX), (1, f32::MAX)], ..unfiltered() };
    assert_eq!(sample_once(boosted, &[], &[f32::MIN, f32::MAX, 0.0]), Ok(1));
    assert_eq!(sample_once(SamplingParams { temperature: 1e-44, ..unfiltered() }, &[], &[1.0, 2.0]), Ok(1));
    assert_eq!(sample_once(SamplingParams { top_p: 0.5, ..unfiltered() }, &[], &[0.0, 1e30]), Ok(1));
}

#[test]
fn bad_logits_are_errors_wherever_they_are() {
    let banning = SamplingParams { logit_bias: vec![(700, BAN)], ..Default::default() };
    for params in [greedy(), unfiltered(), banning] {
        for (position, bad) in [(0, f32::NAN), (700, f32::NAN), (700, f32::INFINITY), (999, -f32::NAN)] {
            let mut logits = vec![0.0; 1000];
            logits[position as usize] = bad;
            let result = sample_once(params.clone(), &[], &logits);
            assert!(matches!(result, Err(Error::NonFiniteLogit { token, .. }) if token == position));
        }
        assert_eq!(sample_once(params, &[], &[BAN; 1000]), Err(Error::NoCandidate));
    }
    assert_eq!(sample_once(unfiltered(), &[], &[]), Err(Error::NoCandidate));
    let outside = SamplingParams { logit_bias: vec![(2, 1.0)], ..greedy() };
    assert_eq!(sample_once(outside, &[], &[0.0; 2]), Err(Error::UnknownToken { token: 2, vocabulary: 2 }));
}

#[test]
fn bad_settings_are_named() {
    let cases = [
        ("temperature", SamplingParams { temperature: f32::NAN, ..greedy() }),
        ("top_p", SamplingParams { top_p: 1.5, ..greedy() }),
        ("min_p", SamplingParams { min_p: -0.1, ..greedy() }),
        ("repeat_penalty", SamplingParams { repeat_penalty: 0.0, ..greedy() }),
        ("presence_penalty", SamplingParams { presence_penalty: f32::INFINITY, ..greedy() }),
        ("frequency_penalty", SamplingParams { frequency_penalty: f32::NAN, ..greedy() }),
        ("logit_bias", SamplingParams { logit_bias: vec![(0, f32::INFINITY)], ..greedy() }),
    ];
    for (name, params) in cases {
        assert!(Sampler::new(params).unwrap_err().to_string().starts_with(name));
    }
}
