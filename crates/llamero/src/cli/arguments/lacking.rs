//! The flags of llama.cpp's tools, as of its build 9222, that our commands lack.
//!
//! `scripts/check_llama_cpp_flags.py` holds this list against the help of the tools themselves.

use self::Verdict::{Ignored, Refused, Usual};

#[derive(Clone, Copy)]
pub enum Verdict {
    /// It asks for what llamero does anyway.
    Usual,
    /// It cannot change a result, for this reason.
    Ignored(&'static str),
    /// It could. This says what to do instead.
    Refused(&'static str),
}

pub struct Group {
    /// Those of them that have a flag of the same name keep their own.
    pub commands: &'static [&'static str],
    pub verdict: Verdict,
    /// Entries separated by commas. Each is a flag's spellings, and then `N` if it takes a value, `[N]` if it may, and
    /// `=VALUE` for each value that asks for what llamero does anyway.
    pub flags: &'static str,
}

const fn group(commands: &'static [&'static str], verdict: Verdict, flags: &'static str) -> Group {
    Group { commands, verdict, flags }
}

/// The commands that run a model.
const ENGINE: &[&str] =
    &["run", "serve", "embed", "perplexity", "logits", "fit", "bench", "bench offload", "bench state"];
const GENERATING: &[&str] = &["run", "serve"];
const SCORING: &[&str] = &["embed", "perplexity"];
const RUN: &[&str] = &["run"];
const SERVE: &[&str] = &["serve"];
const BENCH: &[&str] = &["bench"];

/// A command's own groups come before those that it shares.
pub const LACKING: &[Group] = &[
    group(RUN, Usual, "--no-display-prompt, -st --single-turn, --show-timings, --skip-chat-parsing"),
    group(
        RUN,
        Ignored("the terminal has one style"),
        "-co --color [N] =off, --simple-io, -mli --multiline-input",
    ),
    group(
        RUN,
        Ignored("standard error always has the timings, and no counts or tokens"),
        "--no-show-timings, -ptc --print-token-count N",
    ),
    group(
        RUN,
        Ignored("the reply is printed as the model wrote it"),
        "--reasoning-format N =none =auto, --no-skip-chat-parsing",
    ),
    group(RUN, Ignored("only --prompt-cache keeps a prompt's state"), "-cram --cache-ram N =0"),
    group(RUN, Refused("standard output has only the reply"), "--display-prompt"),
    group(
        RUN,
        Refused("leave out -p and -f to chat on a terminal"),
        "-i --interactive, -if --interactive-first",
    ),
    group(
        RUN,
        Refused("the chat template frames each message; see --chat-template-file"),
        "--in-prefix N, --in-prefix-bos, --in-suffix N",
    ),
    group(
        RUN,
        Refused("llamero serve has it"),
        "--chat-template-kwargs N, -rea --reasoning N =auto, --reasoning-budget N =-1",
    ),
    group(RUN, Refused("stretch positions with --rope-scaling"), "-gan --grp-attn-n N =1"),
    group(RUN, Ignored("attention is never grouped"), "-gaw --grp-attn-w N"),
    group(
        RUN,
        Ignored("a draft model shares the main model's threads, devices and cache types"),
        DRAFT_RESOURCES,
    ),
    group(RUN, Ignored("--spec-draft-n-max and --spec-draft-p-min are all that tunes guessing"), GUESSING),
    group(RUN, Ignored("--spec-type ngram turns guessing on"), "--spec-default"),
    group(
        SERVE,
        Usual,
        "--metrics, --slots, -cb --cont-batching, --cache-prompt, --prefill-assistant, --models-autoload, \
         --no-skip-chat-parsing, --no-ui-mcp-proxy --no-webui-mcp-proxy, -e --escape, --no-escape",
    ),
    group(
        SERVE,
        Ignored("the server does not speculate"),
        "-md --model-draft --spec-draft-model N, -hfd -hfrd --hf-repo-draft --spec-draft-hf N, --spec-type N =none, \
         --spec-draft-n-max --draft --draft-n --draft-max N, --spec-draft-p-min --draft-p-min N, --spec-default, \
         -lcs --lookup-cache-static N, -lcd --lookup-cache-dynamic N",
    ),
    group(SERVE, Ignored("the server does not speculate"), DRAFT_RESOURCES),
    group(SERVE, Ignored("the server does not speculate"), GUESSING),
    group(
        SERVE,
        Ignored(
            "all slots share one cache and one batch, and each request reuses the longest prefix there is",
        ),
        "-nocb --no-cont-batching, --no-cache-prompt, --cache-reuse N =0, -sps --slot-prompt-similarity N, \
         --cache-idle-slots, --no-cache-idle-slots, --threads-http N",
    ),
    group(SERVE, Ignored("/slots always answers, and shows no prompt or setting"), "--no-slots"),
    group(SERVE, Ignored("/props can only be read"), "--props"),
    group(SERVE, Ignored("models have no tags"), "--tags N"),
    group(
        SERVE,
        Ignored("the chat page takes no settings from the server"),
        "--ui-config --webui-config N, --ui-config-file --webui-config-file N",
    ),
    group(SERVE, Ignored("a model stays loaded while it is idle"), "--sleep-idle-seconds N =-1"),
    group(
        SERVE,
        Refused("send json_schema, grammar, ignore_eos or stop in each request"),
        "-j --json-schema N, -jf --json-schema-file N, --grammar N, --grammar-file N, --ignore-eos, \
         -r --reverse-prompt N",
    ),
    group(SERVE, Refused("send embd_normalize in each request to /embedding"), "--embd-normalize N =2"),
    group(
        SERVE,
        Refused("put a reverse proxy in front"),
        "--ssl-key-file N, --ssl-cert-file N, --api-prefix N, --path N, --reuse-port",
    ),
    group(
        SERVE,
        Refused("the server runs no tools; its clients do"),
        "--tools N, --ui-mcp-proxy --webui-mcp-proxy",
    ),
    group(
        SERVE,
        Refused("--models-dir loads each model on request, with the server's flags"),
        "--models-preset N, --no-models-autoload",
    ),
    group(SERVE, Refused("--lora always applies its adapter"), "--lora-init-without-apply"),
    group(SERVE, Refused("a last message from the assistant is always continued"), "--no-prefill-assistant"),
    group(SERVE, Refused("--reasoning-format none leaves reasoning in the answer"), "--skip-chat-parsing"),
    group(SERVE, Refused("there is no route to rerank or to infill"), "--rerank --reranking, --spm-infill"),
    group(GENERATING, Usual, "--jinja, --no-mmproj --no-mmproj-auto, --no-mmproj-offload"),
    group(GENERATING, Ignored("only text is read"), "--mmproj-auto, --mmproj-offload"),
    group(
        GENERATING,
        Refused("only text is read and written; leave it out to use the language model alone"),
        "-mm --mmproj N, -mmu --mmproj-url N, --image --audio N, --image-min-tokens N, --image-max-tokens N, \
         --media-path N, -mv --model-vocoder N, --tts-use-guide-tokens",
    ),
    group(GENERATING, Refused("chat templates are always Jinja; see --chat-template-file"), "--no-jinja"),
    group(GENERATING, Refused("control tokens are left out of a reply"), "-sp --special"),
    group(GENERATING, Refused("reasoning is closed without a message"), "--reasoning-budget-message N"),
    group(GENERATING, Refused("a full context ends a reply; raise -c"), "--context-shift"),
    group(
        GENERATING,
        Refused("the samplers have one order, and each one's own flag turns it off"),
        "--samplers N =penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature \
         =penalties;dry;top_k;typ_p;top_p;min_p;xtc;temperature, \
         --sampler-seq --sampling-seq N =edskypmxt =edkypmxt",
    ),
    group(
        GENERATING,
        Refused("there is no such sampler; see --min-p and --temp"),
        "--mirostat N =0, --dynatemp-range N =0 =0.0, --top-nsigma --top-n-sigma N =-1 =-1.0 =0, \
         --adaptive-target N =-1 =-1.0",
    ),
    group(
        GENERATING,
        Ignored("there is no such sampler"),
        "--mirostat-lr N, --mirostat-ent N, --dynatemp-exp N, --adaptive-decay N",
    ),
    group(GENERATING, Ignored("sampling runs on the CPU"), "-bs --backend-sampling"),
    group(
        GENERATING,
        Ignored("-ctxcp is all that tunes checkpoints"),
        "-cpent --checkpoint-every-n-tokens N",
    ),
    group(
        SCORING,
        Ignored("this command generates nothing"),
        "-n --predict --n-predict N, -s --seed N, --temp --temperature N, --top-k N, --top-p N, --min-p N, \
         --typical --typical-p N, --repeat-last-n N, --repeat-penalty N, --presence-penalty N, \
         --frequency-penalty N, --xtc-probability N, --xtc-threshold N, --dry-multiplier N, --dry-base N, \
         --dry-allowed-length N, --dry-penalty-last-n N, --dry-sequence-breaker N, -l --logit-bias N, --ignore-eos, \
         --grammar N, --grammar-file N, -j --json-schema N, -jf --json-schema-file N, --samplers N, \
         --sampler-seq --sampling-seq N, --mirostat N, --mirostat-lr N, --mirostat-ent N, --dynatemp-range N, \
         --dynatemp-exp N, --top-nsigma --top-n-sigma N, --adaptive-target N, --adaptive-decay N, \
         -bs --backend-sampling, --context-shift, -ctkd --cache-type-k-draft --spec-draft-type-k N, \
         -ctvd --cache-type-v-draft --spec-draft-type-v N",
    ),
    group(&["embed"], Refused("the model's file says how it attends"), "--attention N"),
    group(&["embed"], Refused("pairs of texts are not ranked"), "--cls-separator N"),
    group(&["perplexity"], Usual, "--no-escape"),
    group(
        &["perplexity"],
        Refused("give a file with -f, which is read without escapes"),
        "-p --prompt N, -e --escape",
    ),
    group(
        &["perplexity"],
        Refused("only perplexity is measured, chunk by chunk; llamero logits gives what other scores need"),
        "--hellaswag, --hellaswag-tasks N, --winogrande, --winogrande-tasks N, --multiple-choice, \
         --multiple-choice-tasks N, --kl-divergence, --kl-divergence-base --save-all-logits N, --ppl-stride N =0, \
         --ppl-output-type N =0",
    ),
    group(
        &["run", "embed", "perplexity"],
        Ignored("this command chooses how many sequences run at once"),
        "-np --parallel N =1",
    ),
    group(&["run", "embed", "perplexity"], Refused("give a text file with -f"), "-bf --binary-file N"),
    group(&["run", "embed"], Ignored("llamero tokenize shows a text's tokens"), "--verbose-prompt"),
    group(BENCH, Refused("measure the two parts apart, with -p, -n and -d"), "-pg N"),
    group(BENCH, Refused("results go to standard output, in the format of -o"), "-oe --output-err N =none"),
    group(BENCH, Refused("each test warms up, and follows the last at once"), "--no-warmup, --delay N =0"),
    group(BENCH, Refused("only generating models are measured"), "-embd --embeddings N =0"),
    group(BENCH, Ignored("each row is printed when it is measured"), "--progress"),
    group(BENCH, Ignored(LOADING), "-dio --direct-io N =0, -nopo --no-op-offload N =0, --no-host N =0"),
    group(&["tokenize"], Usual, "--log-disable"),
    group(&["tokenize"], Refused("count the lines, of which each token has one"), "--show-count"),
    group(
        &["quantize"],
        Refused("TYPE alone chooses the type of each tensor"),
        "--pure, --leave-output-tensor, --output-tensor-type N, --token-embedding-type N, --tensor-type N, \
         --tensor-type-file N",
    ),
    group(
        &["quantize"],
        Refused("--imatrix applies to every matrix that it names"),
        "--include-weights N, --exclude-weights N",
    ),
    group(
        &["quantize"],
        Refused("the output is one file, with the input's layers and metadata"),
        "--keep-split, --prune-layers N, --override-kv N",
    ),
    group(&["quantize"], Refused("llamero fit --quant TYPE shows the size and writes nothing"), "--dry-run"),
    group(ENGINE, Usual, "--no-context-shift, -kvu --kv-unified, --repack, -ndio --no-direct-io"),
    group(
        ENGINE,
        Ignored("attention has only one kernel, which is of that kind"),
        "-fa --flash-attn [N] =on =auto =1 =true =enabled =-1",
    ),
    group(
        ENGINE,
        Ignored("-t is all that tunes threads; the system's own tools set their priority and their cores"),
        "-tb --threads-batch N, -C --cpu-mask N, -Cr --cpu-range N, --cpu-strict N, --prio N, --poll N, \
         -Cb --cpu-mask-batch N, -Crb --cpu-range-batch N, --cpu-strict-batch N, --prio-batch N, --poll-batch N, \
         --numa N",
    ),
    group(
        ENGINE,
        Ignored(LOADING),
        "-nr --no-repack, --no-host, -dio --direct-io, --op-offload, --no-op-offload, --warmup, --no-warmup",
    ),
    group(ENGINE, Ignored("only llamero serve locks memory"), "--mlock"),
    group(
        ENGINE,
        Ignored("state is kept in shared pages, which are never shifted or defragmented"),
        "--swa-full, -dt --defrag-thold N, --keep N, -no-kvu --no-kv-unified",
    ),
    group(
        ENGINE,
        Ignored("whatever -ngl and -c leave open is fitted to memory; see --vram-limit"),
        "-fit --fit [N] =on, -fitt --fit-target N, -fitc --fit-ctx N",
    ),
    group(
        ENGINE,
        Ignored("there is no log, only short notes on standard error"),
        "-v --verbose --log-verbose, -lv --verbosity --log-verbosity N, --log-disable, --log-file N, \
         --log-colors [N], --log-prefix, --no-log-prefix, --log-timestamps, --no-log-timestamps, --perf, --no-perf",
    ),
    group(
        ENGINE,
        Ignored("this command has no draft model"),
        "-ngld --n-gpu-layers-draft --gpu-layers-draft --spec-draft-ngl N",
    ),
    group(
        ENGINE,
        Refused(
            "GPUs share whole layers; choose them with -dev, as in -dev CUDA1, and their shares with -ts",
        ),
        "-sm --split-mode N =layer, -mg --main-gpu N =0",
    ),
    group(ENGINE, Refused("weights are not checked while loading"), "--check-tensors"),
    group(
        ENGINE,
        Refused("metadata cannot be replaced; see --chat-template-file and the RoPE flags"),
        "--override-kv N",
    ),
    group(
        ENGINE,
        Refused("there are no control vectors; --lora applies an adapter"),
        "--control-vector N, --control-vector-scaled N, --control-vector-layer-range N",
    ),
    group(
        ENGINE,
        Refused("name a model on the hub with -hf, or a file with -m"),
        "-mu --model-url N, -dr --docker-repo N, --gpt-oss-20b-default, --gpt-oss-120b-default, \
         --vision-gemma-4b-default, --vision-gemma-12b-default, --embd-gemma-default, --fim-qwen-1.5b-default, \
         --fim-qwen-3b-default, --fim-qwen-7b-default, --fim-qwen-7b-spec, --fim-qwen-14b-spec, \
         --fim-qwen-30b-default",
    ),
    group(ENGINE, Refused("no speech is made"), "-hfv -hfrv --hf-repo-v N, -hffv --hf-file-v N"),
    group(ENGINE, Refused("set HF_TOKEN"), "-hft --hf-token N"),
    group(ENGINE, Refused("run llamero devices"), "--list-devices"),
    group(ENGINE, Refused("run llamero models"), "-cl --cache-list"),
    group(ENGINE, Refused("run llamero completions bash"), "--completion-bash"),
    group(ENGINE, Refused("see llamero --help and llamero --version"), "--usage, --version"),
    group(ENGINE, Refused("the licence is the file LICENSE of llamero's source"), "--license"),
];

const LOADING: &str = "llamero chooses how weights are read, packed and moved; see --no-mmap and -ngl";

const DRAFT_RESOURCES: &str = "\
    -td --threads-draft --spec-draft-threads N, -tbd --threads-batch-draft --spec-draft-threads-batch N, \
    -Cd --cpu-mask-draft --spec-draft-cpu-mask N, -Crd --cpu-range-draft --spec-draft-cpu-range N, \
    --cpu-strict-draft --spec-draft-cpu-strict N, --prio-draft --spec-draft-prio N, --poll-draft --spec-draft-poll N, \
    -Cbd --cpu-mask-batch-draft --spec-draft-cpu-mask-batch N, \
    --cpu-strict-batch-draft --spec-draft-cpu-strict-batch N, --prio-batch-draft --spec-draft-prio-batch N, \
    --poll-batch-draft --spec-draft-poll-batch N, -otd --override-tensor-draft --spec-draft-override-tensor N, \
    -cmoed --cpu-moe-draft --spec-draft-cpu-moe, \
    -ncmoed --n-cpu-moe-draft --spec-draft-n-cpu-moe --spec-draft-ncmoe N, -devd --device-draft --spec-draft-device N, \
    -ctkd --cache-type-k-draft --spec-draft-type-k N, -ctvd --cache-type-v-draft --spec-draft-type-v N";

const GUESSING: &str = "\
    --spec-draft-n-min --draft-min --draft-n-min N, --spec-draft-p-split --draft-p-split N, \
    --spec-ngram-mod-n-min N, --spec-ngram-mod-n-max N, --spec-ngram-mod-n-match N, \
    --spec-ngram-simple-size-n N, --spec-ngram-simple-size-m N, --spec-ngram-simple-min-hits N, \
    --spec-ngram-map-k-size-n N, --spec-ngram-map-k-size-m N, --spec-ngram-map-k-min-hits N, \
    --spec-ngram-map-k4v-size-n N, --spec-ngram-map-k4v-size-m N, --spec-ngram-map-k4v-min-hits N, \
    --spec-ngram-size-n N, --spec-ngram-size-m N, --spec-ngram-min-hits N";
