//! Text to token ids and back, by the rules of GGUF vocabularies.

mod byte_level;
mod character_level;
mod markers;
mod merge;
pub(crate) mod sentence_piece;
mod special;
mod split;
mod strings;
mod vocabulary;
mod word_piece;

use std::fmt;
use std::ops::Range;

use llamero_gguf::{Metadata, printable};

use self::byte_level::ByteLevel;
use self::character_level::CharacterLevel;
use self::sentence_piece::SentencePiece;
use self::special::{Fragment, SpecialTokens};
use self::strings::StringList;
pub(crate) use self::vocabulary::{TokenKind, check_size};
use self::vocabulary::{Vocabulary, one_per_token};
use self::word_piece::WordPiece;
use crate::pre_tokenizers::{CHARACTER_LEVEL_NAMES, PreTokenizer};
use crate::{Error, Result, keys};

// The ids in BERT's own vocabulary, for files that give none.
const BERT_UNKNOWN: u32 = 100;
const BERT_CLS: u32 = 101;
const BERT_SEPARATOR: u32 = 102;

/// How [`Tokenizer::encode`] treats special tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodeOptions {
    /// Adds BOS and EOS where the vocabulary asks for them, or WordPiece's CLS and SEP. Text that starts
    /// with BOS gets no second.
    pub add_special: bool,
    /// Reads the text of a control token, such as `<|im_end|>`, as that token.
    pub parse_special: bool,
}

/// A model's vocabulary and the rules that go with it.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    algorithm: Algorithm,
    specials: SpecialTokens,
    pieces: StringList,
    bos: Option<u32>,
    eos: Option<u32>,
    add_bos: bool,
    /// The token that is added after a text.
    closing: Option<u32>,
    end_of_generation: Vec<u32>,
    suppressed: Vec<u32>,
}

enum Algorithm {
    ByteLevel(ByteLevel),
    CharacterLevel(CharacterLevel),
    SentencePiece(SentencePiece),
    WordPiece(WordPiece),
}

impl Tokenizer {
    /// Builds the tokenizer that a model's `tokenizer.ggml.*` keys describe.
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let tokens: &[String] = metadata.required(keys::TOKENS)?;
        let vocabulary = Vocabulary::new(tokens, metadata)?;
        let algorithm = Algorithm::new(tokens, &vocabulary, metadata)?;
        let id = |key, default| token_id(metadata, key, default, tokens.len());
        let flag = |key, default| metadata.optional(key).map(|stored| stored.unwrap_or(default));

        let (default_bos, default_eos, add_bos) = match &algorithm {
            Algorithm::ByteLevel(bpe) => (None, None, flag(keys::ADD_BOS, bpe.pre.add_bos)?),
            // Gemma 4 needs BOS, though its first files said otherwise.
            Algorithm::CharacterLevel(_) => (None, None, true),
            Algorithm::SentencePiece(_) => (Some(1), Some(2), flag(keys::ADD_BOS, true)?),
            Algorithm::WordPiece(_) => (Some(BERT_CLS), None, true),
        };
        let eos = id(keys::EOS, default_eos)?;
        let closing = match &algorithm {
            Algorithm::WordPiece(_) => id(keys::SEPARATOR, Some(BERT_SEPARATOR))?,
            _ if flag(keys::ADD_EOS, false)? => eos,
            _ => None,
        };

        let mut end_of_generation = vocabulary.markers.ends.clone();
        end_of_generation.extend(eos);
        for key in
            [keys::EOT, keys::EOM, keys::INFILL_PADDING, keys::INFILL_REPOSITORY, keys::INFILL_SEPARATOR]
        {
            end_of_generation.extend(id(key, None)?);
        }
        end_of_generation.sort_unstable();
        end_of_generation.dedup();
        let suppressed = metadata.optional::<Vec<i32>>(keys::SUPPRESSED)?.into_iter().flatten();
        let suppressed =
            suppressed.filter_map(|id| u32::try_from(id).ok()).filter(|&id| (id as usize) < tokens.len());

        Ok(Self {
            specials: SpecialTokens::new(tokens, &vocabulary.kinds, swallows_spaces(metadata)?),
            pieces: algorithm.pieces(tokens, &vocabulary.kinds),
            bos: id(keys::BOS, default_bos)?,
            eos,
            add_bos,
            closing,
            end_of_generation,
            suppressed: suppressed.collect(),
            vocabulary,
            algorithm,
        })
    }

    /// The ids of `text`. The work is linear in its length, times the logarithm of its longest word.
    pub fn encode(&self, text: &str, options: EncodeOptions) -> Vec<u32> {
        let mut ids = self.encode_with(text, |_| options.parse_special);
        if options.add_special {
            self.ensure_bos(&mut ids);
            ids.extend(self.closing);
        }
        ids
    }

    /// The text of a reply made of `ids`: control tokens are left out, except those that part a Harmony
    /// reply into messages. A leading space is kept, and bytes that are not UTF-8 become U+FFFD.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.visible_piece(id)).copied().collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The bytes that a token stands for, which may be part of a character. A control token gives
    /// its name; an unused or out-of-range id gives nothing.
    pub fn piece(&self, id: u32) -> &[u8] {
        self.pieces.get(id)
    }

    /// The number of tokens.
    #[expect(clippy::len_without_is_empty, reason = "an empty vocabulary does not load")]
    pub fn len(&self) -> usize {
        self.vocabulary.kinds.len()
    }

    /// The token that begins a text, if the vocabulary has one.
    pub fn bos(&self) -> Option<u32> {
        self.bos
    }

    /// The token that ends a text, if the vocabulary has one.
    pub fn eos(&self) -> Option<u32> {
        self.eos
    }

    /// Whether `id` structures a conversation instead of standing for text.
    pub fn is_control(&self, id: u32) -> bool {
        self.vocabulary.is_control(id)
    }

    /// Whether a reply ends at `id`.
    pub fn is_end_of_generation(&self, id: u32) -> bool {
        self.end_of_generation.contains(&id)
    }

    /// The tokens at which a reply ends, in ascending order.
    pub fn end_of_generation(&self) -> &[u32] {
        &self.end_of_generation
    }

    /// The tokens that the model must never generate, such as markers of images.
    pub fn suppressed(&self) -> &[u32] {
        &self.suppressed
    }

    /// Encodes `text`, reading a control token wherever `allow_control` accepts its range.
    pub(crate) fn encode_with(&self, text: &str, allow_control: impl Fn(Range<usize>) -> bool) -> Vec<u32> {
        let mut ids = Vec::new();
        for fragment in self.specials.partition(text, allow_control) {
            match fragment {
                Fragment::Token(id) => ids.push(id),
                Fragment::Text(range) => self.algorithm.encode(&self.vocabulary, &text[range], &mut ids),
            }
        }
        ids
    }

    /// The one token that `text` encodes to, if there is one.
    pub(crate) fn token_spelled(&self, text: &str) -> Option<u32> {
        match self.encode_with(text, |_| true)[..] {
            [id] if self.piece(id) == text.as_bytes() => Some(id),
            _ => None,
        }
    }

    pub(crate) fn ensure_bos(&self, ids: &mut Vec<u32>) {
        if let Some(bos) = self.bos.filter(|bos| self.add_bos && ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
    }

    pub(crate) fn control_ranges(&self, text: &str) -> Vec<Range<usize>> {
        self.specials.control_ranges(text)
    }

    pub(crate) fn visible_piece(&self, id: u32) -> &[u8] {
        if self.is_control(id) && !self.vocabulary.markers.shown.contains(&id) { &[] } else { self.piece(id) }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl Algorithm {
    fn new(tokens: &[String], vocabulary: &Vocabulary, metadata: &Metadata) -> Result<Self> {
        let pre = metadata.optional(keys::PRE)?.filter(|name: &&str| !name.is_empty()).unwrap_or("default");
        let merges = || metadata.required::<&[String]>(keys::MERGES);
        let unknown = |default| token_id(metadata, keys::UNKNOWN, Some(default), tokens.len());
        let is_character_level = CHARACTER_LEVEL_NAMES.contains(&pre) && metadata.get(keys::MERGES).is_some();
        Ok(match metadata.required::<&str>(keys::MODEL)? {
            keys::BYTE_LEVEL if !is_character_level => {
                let pre =
                    PreTokenizer::named(pre).ok_or_else(|| Error::UnknownPreTokenizer(printable(pre)))?;
                Self::ByteLevel(ByteLevel::new(pre, merges()?)?)
            }
            keys::SENTENCE_PIECE if !is_character_level => {
                let scores = metadata.optional(keys::SCORES)?.unwrap_or_else(|| vec![0.0; tokens.len()]);
                let scores = one_per_token(keys::SCORES, scores, tokens)?;
                let add_space_prefix = metadata.optional(keys::ADD_SPACE_PREFIX)?.unwrap_or(true);
                Self::SentencePiece(SentencePiece::new(vocabulary, &scores, unknown(0)?, add_space_prefix))
            }
            keys::BYTE_LEVEL | keys::SENTENCE_PIECE | keys::CHARACTER_LEVEL => {
                Self::CharacterLevel(CharacterLevel::new(vocabulary, merges()?))
            }
            keys::WORD_PIECE => Self::WordPiece(WordPiece::new(tokens, unknown(BERT_UNKNOWN)?, metadata)?),
            other => return Err(Error::UnsupportedTokenizer(format!("model `{}`", printable(other)))),
        })
    }

    fn encode(&self, vocabulary: &Vocabulary, text: &str, ids: &mut Vec<u32>) {
        match self {
            Self::ByteLevel(rules) => rules.encode(vocabulary, text, ids),
            Self::CharacterLevel(rules) => rules.encode(vocabulary, text, ids),
            Self::SentencePiece(rules) => rules.encode(vocabulary, text, ids),
            Self::WordPiece(rules) => rules.encode(vocabulary, text, ids),
        }
    }

    /// The bytes that each token stands for.
    fn pieces(&self, tokens: &[String], kinds: &[TokenKind]) -> StringList {
        let mut pieces = StringList::new();
        for (spelling, kind) in tokens.iter().zip(kinds) {
            pieces.push_with(|bytes| match (kind, self) {
                (TokenKind::Unused, _) => {}
                (TokenKind::Byte, _) => bytes.extend(sentence_piece::parse_byte(spelling)),
                (TokenKind::Normal, Self::ByteLevel(_)) => byte_level::unspell(spelling, bytes),
                (TokenKind::Normal, _) => sentence_piece::unspell(spelling, bytes),
                _ => bytes.extend_from_slice(spelling.as_bytes()),
            });
        }
        pieces
    }
}

/// The id under `key`, or else `default`. Converters write -1 for "none", so an id outside the
/// vocabulary counts as absent.
fn token_id(metadata: &Metadata, key: &str, default: Option<u32>, len: usize) -> Result<Option<u32>> {
    let in_range = |id: &u32| (*id as usize) < len;
    let stored = match metadata.optional::<i32>(key) {
        Ok(Some(..0)) => None,
        _ => metadata.optional(key)?,
    };
    Ok(stored.filter(in_range).or(default.filter(in_range)))
}

/// Phi-3's turn markers absorb the white space after them. GGUF has no key for that, so the
/// convention is to go by the model's name.
fn swallows_spaces(metadata: &Metadata) -> Result<impl Fn(&str) -> bool> {
    let name = metadata.optional::<&str>("general.name")?.unwrap_or_default().to_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");
    Ok(move |token: &str| is_phi3 && !matches!(token, "<unk>" | "<s>" | "<|endoftext|>"))
}
