"""What other programs compute for the models under test."""

# From llama-server (llama.cpp build 9222) at temperature 0, on SmolLM2-135M-Instruct in f16 as bench/make_models.py
# writes it. The scores of a prompt are its `n_probs` after each prefix.
QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."
IDS = {"The": 504, " capital": 3575, " of": 282, " France": 4649, " is": 314, " Paris": 7042, ".": 30}
CHAT_PROMPT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
)
CHAT_TOKENS = 37
# The last is that of the token which ends the turn.
ANSWER_LOGPROBS = [-0.1863, -0.0028, -0.0141, -0.0011, -0.0354, -0.0128, -0.2539, -0.9866]
# Of the answer as a prompt, from its second token on.
PROMPT_LOGPROBS = [-10.7209, -1.0507, -1.9762, -1.2638, -0.7594, -0.6183]
# For scale: going to q8_0 moves the score of " Paris" by 0.11 in llama-server.
TOLERANCE = 0.05

# From the quick start of Sentence Transformers, for all-MiniLM-L6-v2. The pairs are 0 and 1, 0 and 2, and 1 and 2.
SENTENCES = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
SIMILARITIES = [0.6660, 0.1046, 0.1411]
